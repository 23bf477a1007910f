"""Image datasets that run a torchvision pipeline many times faster in the stock DataLoader."""

import lazy_loader

# __init__.pyi lists the public names. They load on first use, so that --help needn't import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
