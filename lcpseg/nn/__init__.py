"""The LightConvPoint layer, the network built from it, its fused kernels and the model file."""
