"""What the harness asks of the built-in methods without loading them."""

from importlib.resources import files

DEMO = "finetune,wsn,leaf"  # what `clbench run` trains when no method is named
DEMO_WITHOUT_TASK_ID = "finetune,er,derpp"  # the same, in the domain and class scenarios
TEMPLATE = files("clbench_methods") / "template.py"  # what `clbench new-method` copies
# The papers' names, where they are not ours in capitals.
TITLES = {
    "ada_qpacknet": "Ada-QPackNet",
    "agem": "A-GEM",
    "coda_prompt": "CODA-Prompt",
    "derpp": "DER++",
    "dualprompt": "DualPrompt",
    "er_ace": "ER-ACE",
    "fecam": "FeCAM",
    "finetune": "Fine-tuning",
    "gdumb": "GDumb",
    "icarl": "iCaRL",
    "independent": "Independent",
    "inflora": "InfLoRA",
    "leaf_control": "LEAF control",
    "leaf_ncd": "LEAF-NCD",
    "leaf_nu": "LEAF-NU",
    "lwf": "LwF",
    "multitask": "Multitask",
    "packnet": "PackNet",
    "ranpac": "RanPAC",
    "simplecil": "SimpleCIL",
    "supsup": "SupSup",
}
