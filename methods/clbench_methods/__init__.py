"""The built-in methods. Each is a plugin that uses the public API alone."""

from importlib.resources import files

DEMO = "finetune,wsn,leaf"  # what `clbench run` trains when no method is named
DEMO_WITHOUT_TASK_ID = "finetune,er,derpp"  # the same, in the domain and class scenarios
TEMPLATE = files(__name__) / "template.py"  # what `clbench new-method` copies
