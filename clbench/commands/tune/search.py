"""Choosing the settings to try. The same scores always lead to the same trials."""

import random
from collections.abc import Generator, Mapping, Sequence
from itertools import product
from typing import Any

from clbench.core.settings import Between

Point = dict[str, Any]
Space = Mapping[str, Between | Sequence[Any]]
# It yields a round of points, and is sent their scores: None for a trial that failed.
Search = Generator[list[Point], list[float | None], None]

ROUND = 4  # never --jobs, which must not change what is chosen


def grid(space: Space, trials: int) -> Search:
    """Every combination or, if there are more than `trials`, the start of a fixed shuffle."""
    axes = {key: values for key, values in space.items() if not isinstance(values, Between)}
    points = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    if trials < len(points):
        random.Random(0).shuffle(points)
    yield points[:trials]


def adaptive(space: Space, trials: int) -> Search:
    """The method's own settings, then Optuna's.

    The study lives in memory. A repeated command replays it from the stored runs' scores.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=ROUND, constant_liar=True)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    own: list[Point] = [{}]  # these may lie outside the space, so the study never hears of them
    for start in range(0, max(1, trials - 1), ROUND):
        asked = [study.ask() for _ in range(min(ROUND, trials - 1 - start))]
        points = [{key: _suggest(trial, key, space[key]) for key in space} for trial in asked]
        scores = yield own + points
        for trial, score in zip(asked, scores[len(own) :], strict=True):
            study.tell(trial, score or 0.0)  # a failure steers the search away
        own = []


def _suggest(trial: Any, key: str, values: Between | Sequence[Any]) -> Any:
    if not isinstance(values, Between):
        return values[trial.suggest_categorical(key, list(range(len(values))))]
    if isinstance(values.low, int) and isinstance(values.high, int):
        return trial.suggest_int(key, values.low, values.high, log=values.log)
    value = trial.suggest_float(key, values.low, values.high, log=values.log)
    return min(max(float(f"{value:.3g}"), values.low), values.high)  # one that a paper can print
