"""What methods share. These names are public."""

from clbench.kit.loop import evaluate, fit, shared_parameters, trainable, unprotected
from clbench.kit.masks import masked, pack, random_scores, supermask, top_k, unpack
from clbench.kit.projection import Constraint, Scaling, constrained
from clbench.kit.replay import Buffer, refresh_statistics, remember, replay_loss
from clbench.kit.schedule import Score
from clbench.kit.sensitivity import sensitivity
from clbench.kit.subspaces import empty_bases, representations, shortest_prefix, spectrum
from clbench.kit.teacher import Teacher, distillation
from clbench.kit.transformer import Transformer

__all__ = [
    "Buffer",
    "Constraint",
    "Scaling",
    "Score",
    "Teacher",
    "Transformer",
    "constrained",
    "distillation",
    "empty_bases",
    "evaluate",
    "fit",
    "masked",
    "pack",
    "random_scores",
    "refresh_statistics",
    "remember",
    "replay_loss",
    "representations",
    "sensitivity",
    "shared_parameters",
    "shortest_prefix",
    "spectrum",
    "supermask",
    "top_k",
    "trainable",
    "unpack",
    "unprotected",
]
