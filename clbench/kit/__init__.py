"""What methods share. These names are public."""

from clbench.kit.loop import Score, evaluate, fit, unprotected
from clbench.kit.masks import masked, pack, random_scores, supermask, top_k, unpack

__all__ = [
    "Score",
    "evaluate",
    "fit",
    "masked",
    "pack",
    "random_scores",
    "supermask",
    "top_k",
    "unpack",
    "unprotected",
]
