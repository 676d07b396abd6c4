"""What the fork server imports for its workers."""

import gc
from importlib import import_module

gc.disable()  # collections take a quarter of torch's import, and find nothing
import_module("clbench.launchers.local")
gc.freeze()
gc.enable()
