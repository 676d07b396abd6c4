"""What methods share. These names are public."""

from clbench.kit.loop import Score, evaluate, fit, unprotected
from clbench.kit.masks import masked, pack, random_scores, supermask, top_k, unpack
from clbench.kit.projection import Constraint, Scaling, constrained
from clbench.kit.replay import remember, replay_loss
from clbench.kit.subspaces import empty_bases, representations, shortest_prefix, spectrum

__all__ = [
    "Constraint",
    "Scaling",
    "Score",
    "constrained",
    "empty_bases",
    "evaluate",
    "fit",
    "masked",
    "pack",
    "random_scores",
    "remember",
    "replay_loss",
    "representations",
    "shortest_prefix",
    "spectrum",
    "supermask",
    "top_k",
    "unpack",
    "unprotected",
]
