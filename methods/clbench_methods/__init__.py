"""The built-in methods. Each is a plugin that uses the public API alone."""

from importlib.resources import files

DEMO = "finetune,wsn,leaf"  # what `clbench run` trains when no method is named
TEMPLATE = files(__name__) / "template.py"  # what `clbench new-method` copies
