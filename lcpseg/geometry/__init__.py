"""Voxels, sampling, neighbours, pillars, local features and the pyramid, in numpy and numba."""
