"""The built-in methods. Each is a plugin that uses the public API alone.

Their classes are public, and listed in `__init__.pyi`. Each loads on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
