"""Load images for PyTorch many times faster, with your own transforms and the stock DataLoader.

To speed up a script as it is, call `install`, or run it under ``torchdata-vision run``. For more speed, use one of the
data sets, such as `ListFileImages`, `ImageFolder` or `ImageRecords`. `ImageFiles` describes the options that they
share. Of the modules, only `presets`, `paddle` and `transforms` are public.
"""

import lazy_loader

# __init__.pyi lists the public names. They load on first use, so that --help needn't import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
