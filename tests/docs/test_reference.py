"""The reference results are today's runs, and the manual and the presets say what they hold."""

import io
import re
from hashlib import sha256

import pandas as pd
import pytest

import clbench
from clbench.storage.runs import RunFolder
from clbench_datasets.cifar import Cifar100Source
from clbench_datasets.mnist import FashionMnistSource
from docs.reference_tables import (
    CLASSIC_PAPERS,
    PAPER,
    PAPER_FIRST_TWO,
    REFERENCE,
    TABLES,
    UNADAPTED,
    by_seed,
    filled,
    revisited_after,
    stored,
    trials,
)
from helpers import METHODS, PAGES, planned_jobs

FINGERPRINTS = {
    source.name: sha256("".join(source.fingerprints).encode()).hexdigest()
    for source in (Cifar100Source, FashionMnistSource)
}
SET_BY_HAND = {
    ("leaf", "cifar100", "paper", 0): {"threshold": 1},
    ("leaf_control", "cifar100", "paper", 0): {"revisits": 4},
    ("leaf_control", "cifar100", "paper", 1): {"revisits": 5},
    ("leaf_control", "cifar100", "paper", 2): {"revisits": 2},
    ("leaf_control", "cifar100", "paper", 3): {"revisits": 2},
    ("leaf_control", "cifar100", "paper", 4): {"revisits": 1},
}
SHORT_CIFAR10 = {"dataset": "cifar10", "scenario": "class", "backbone": "small_cnn", "seeds": 1}
SHORT_CIFAR10["set"] = {"epochs": 1}
TUNED_AS = dict.fromkeys(["leaf", "leaf_ncd", "leaf_nu", "leaf_control"], "wsn") | {"cuber": "trgp"}


def planned(method, dataset, protocol, seed=0, tasks=None, **settings):
    """The job that these options make on a CPU, and its run once the official data is prepared."""
    options = {"dataset": dataset, "protocol": protocol, "seed_list": [seed], "tasks": tasks}
    (job,) = planned_jobs(methods=method, device="cpu", set=settings, **options)
    return job, job.spec.model_copy(update={"fingerprint": FINGERPRINTS[dataset]})


def test_the_manuals_tables_are_what_the_runs_give():
    texts = [page.read_text(encoding="utf-8") for page in PAGES]
    assert set(re.findall(r"<!-- table: (\w+) -->", "".join(texts))) == set(TABLES)
    for text in texts:
        assert text == filled(text), "run `make tables`"


def test_the_leaderboard_is_what_the_runs_give():
    committed = (REFERENCE / "leaderboard.csv").read_text(encoding="utf-8")
    assert committed.splitlines() == clbench.report(REFERENCE).render("csv").splitlines()


def test_todays_commands_would_make_the_same_runs():
    """A new preset or version leaves a reference run stale, until it is trained again."""
    reproduced = {
        run.identity
        for paper in (*CLASSIC_PAPERS, UNADAPTED, "table1")
        for run in clbench.reproduce(paper, train=False, out=REFERENCE).results
    }
    for run in {run.group: run for run in stored() if run.identity not in reproduced}.values():
        if run.dataset == "cifar10":  # clbench knows no fingerprint of it
            (job,) = planned_jobs(methods=run.method, **SHORT_CIFAR10)
            assert job.spec.identity_anywhere == run.identity_anywhere, run.label
            continue
        settings = SET_BY_HAND.get((run.method, run.dataset, run.protocol, run.seed), {})
        _, spec = planned(run.method, run.dataset, run.protocol, run.seed, run.tasks, **settings)
        assert RunFolder.of(REFERENCE, spec).result_of(spec) == run, run.label


def test_a_control_under_paper_starts_as_its_leaf_and_revisits_as_often():
    leaves, controls = by_seed(PAPER, "leaf"), by_seed(PAPER_FIRST_TWO, "leaf_control")
    assert controls
    for seed, control in controls.items():
        leaf = leaves[seed]
        assert control.hardware == leaf.hardware
        assert control.accuracy[0][0] == leaf.accuracy[0][0]
        assert revisited_after(control) == [1] * len(revisited_after(leaf))


@pytest.mark.parametrize(
    ("dataset", "protocol"), [("cifar100", "fast"), ("fashion_mnist", "paper")]
)
def test_each_preset_is_its_best_trial(dataset, protocol):
    for method in METHODS:
        scores = trials(dataset)[TUNED_AS.get(method, method)]
        job, _ = planned(method, dataset, protocol)
        assert job.settings["lr"] == max(scores, key=scores.get), method


def test_no_reported_seed_was_tuned_on():
    assert {run.seed for run in stored(REFERENCE / "tuning")}.isdisjoint(r.seed for r in stored())


def test_they_hold_no_path_or_address():
    for path in [*REFERENCE.rglob("result.json"), REFERENCE / "leaderboard.csv"]:
        assert not re.search(r'(?<![",]timm)[/\\@]', path.read_text(encoding="utf-8")), path


def test_a_plugins_runs_pair_with_them_by_seed(cli, tmp_path):
    cli("new-method", "mine")
    theirs = {r.seed: r for r in stored() if (r.method, r.dataset) == ("wsn", "fashion_mnist")}
    for seed in (1, 3, 4):  # as if it had scored a point less than wsn on each
        _, spec = planned("mine.py", "fashion_mnist", "paper", seed)
        lower = [[score - 1 for score in row] for row in theirs[seed].accuracy]
        run = theirs[seed].model_copy(update=spec.model_dump() | {"accuracy": lower})
        RunFolder.of(tmp_path / "results", run).finish(run)

    outcome = cli("report", "results", REFERENCE, "--baseline", "wsn", "--format", "csv")

    mine = pd.read_csv(io.StringIO(outcome.out)).set_index("method").loc["mine"]
    assert (mine.baseline, mine.acc_pairs, mine.acc_difference) == ("wsn", 3, -1)
