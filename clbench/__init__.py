"""A benchmark harness for continual learning.

The public names are listed in `__init__.pyi`. Each loads on first use, so that `clbench --help`
and reports never import torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
