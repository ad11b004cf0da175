"""Fused numba forms of the layers, forward and backward. The torch modules define what they compute."""
