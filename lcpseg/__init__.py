"""Label every point of a lidar scan with a LightConvPoint network."""

import lazy_loader

# __init__.pyi lists the API. Each name is imported on first use, so `lcpseg --help` does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
