"""The manual's tables and figure of the reference results. `make tables` writes them.

A page holds a table between the lines `<!-- table: NAME -->` and `<!-- end -->`.
"""

import re
from functools import cache
from math import isnan
from statistics import fmean

import clbench
from clbench.core.identity import grouped
from clbench.planning import papers
from clbench.reporting.figures import draw
from clbench.reporting.figures.canvas import encoded
from clbench.reporting.grids import row_cell, spread
from clbench.reporting.metrics import METRICS, bwt_tc, final_gain
from clbench.reporting.naming import Naming
from clbench.reporting.significance import Summary, paired_t_test
from clbench.reporting.tables import make_tables
from clbench.storage.runs import TRIALS
from helpers import PAGES, ROOT

REFERENCE = ROOT / "results" / "reference"
# Dataset, protocol and number of tasks.
FASHION = ("fashion_mnist", "paper", 5)
FAST = ("cifar100", "fast", 10)
FAST_FIRST_TWO = ("cifar100", "fast", 2)
PAPER = ("cifar100", "paper", 10)
PAPER_FIRST_TWO = ("cifar100", "paper", 2)


@cache
def stored(folder=REFERENCE):
    return clbench.report(folder).results


def setup(run):
    return (run.dataset, run.protocol, run.tasks)


def is_pilot(run):
    """The one run of `leaf` under `paper` whose distances set its threshold."""
    return setup(run) == PAPER and run.settings.get("threshold") == 1


def runs_on(which):
    runs = [run for run in stored() if setup(run) == which]
    return [run for run in runs if not run.weights_digest and not is_pilot(run)]


def by_seed(which, method):
    return {run.seed: run for run in runs_on(which) if run.method == method}


def table(which, methods=()):
    (only,) = make_tables(runs_on(which), 0, methods=methods, naming=Naming(as_in_papers=True))
    return only


def revisited_after(run):
    """Counted from 1. The control revisits as a task begins, and LEAF as it ends."""
    ended = run.method != "leaf_control"
    return [event["task"] + ended for event in run.events if event["kind"] == "revisit"]


def trials(dataset):
    """The validation ACC, by method and then by rate."""
    runs = [run for run in stored(REFERENCE / TRIALS) if run.dataset == dataset]
    runs.sort(key=lambda run: (run.settings["optimizer"], run.method, run.settings["lr"]))
    return {
        method: {run.settings["lr"]: fmean(run.validation_accuracy[-1]) for run in tried}
        for method, tried in grouped(runs, lambda run: run.method).items()
    }


def grid(header, body, align):
    """`align` has an l or an r for each column."""
    rule = "|".join({"l": "---", "r": "--:"}[side] for side in align)
    first, *rest = (f"| {' | '.join(line)} |" for line in (header, *body))
    return "\n".join([first, f"|{rule}|", *rest])


def rates():
    def tried(scores):
        best = max(scores, key=scores.get)
        texts = {rate: f"{rate:g} ({score:.2f})" for rate, score in scores.items()}
        return ", ".join(f"**{text}**" if rate == best else text for rate, text in texts.items())

    cifar, fashion = trials("cifar100"), trials("fashion_mnist")
    body = [[f"`{method}`", tried(cifar[method]), tried(fashion[method])] for method in cifar]
    return grid(["Method", "`cifar100` under `fast`", "`fashion_mnist`"], body, "lll")


def results(which, keys, methods=()):
    """Each of our figures, followed by the paper's if it has that metric for the dataset."""
    rows = table(which, methods).rows
    cells = [*papers.find("table2")[1], *papers.find("table1")[1]]
    theirs = {
        (cell.dataset, cell.metric, cell.method): Summary(cell.mean, cell.std)
        for cell in cells
        if cell.mean is not None
    }
    columns = {
        "Method": [f"`{row.label}`" for row in rows],
        "Seeds": [str(len(row.runs)) for row in rows],
    }
    for metric in map(METRICS.get, keys):
        columns[metric.title] = [row_cell(row, metric).text for row in rows]
        figures = [theirs.get((which[0], metric.key, row.label)) for row in rows]
        if any(figures):
            texts = [spread(metric, figure or Summary(None, None)).text for figure in figures]
            columns[f"Published {metric.title}"] = texts
    if "train_seconds" in keys and len({row.hardware for row in rows}) > 1:
        columns["Timed on"] = [row.hardware.removesuffix(", 1 thread") for row in rows]
    return grid(columns, zip(*columns.values(), strict=True), "l" + "r" * (len(columns) - 1))


def scores(which, method, metric):
    return {seed: metric(run.accuracy, 0) for seed, run in by_seed(which, method).items()}


def questions(which, control):
    leaf, cuber = (scores(which, method, bwt_tc) for method in ("leaf", "cuber"))
    zero = dict.fromkeys(leaf | cuber, 0)
    tests = {
        "LEAF's BWT_tc, against 0": paired_t_test(leaf, zero),
        "CUBER's BWT_tc, against 0": paired_t_test(cuber, zero),
        "LEAF's BWT_tc, against CUBER's": paired_t_test(leaf, cuber),
        "LEAF's Gain_tc, against `leaf_control`'s": paired_t_test(
            scores(which, "leaf", final_gain), scores(control, "leaf_control", final_gain)
        ),
    }
    body = [
        [
            question,
            str(test.seeds),
            f"{test.mean:+z.2f}",
            "" if test.low is None else f"[{test.low:+z.2f}, {test.high:+z.2f}]",
            test.verdict,
        ]
        for question, test in tests.items()
        if test.seeds
    ]
    return grid(["", "Seeds", "Difference", "95% interval", "Verdict"], body, "lrrrl")


def first_task():
    usual = by_seed(PAPER, "leaf").values()
    pilot = [run for run in stored() if is_pilot(run)]
    controls = by_seed(PAPER_FIRST_TWO, "leaf_control").values()
    runs = sorted([*usual, *controls], key=lambda run: run.seed)
    body = [
        [
            f"`{run.method}`" + (", `threshold=1`" if run in pilot else ""),
            str(run.seed),
            ", ".join(map(str, revisited_after(run))),
            f"{run.accuracy[0][0]:.1f}",
            f"{run.accuracy[-1][0]:.1f}",
            f"{bwt_tc(run.accuracy, 0):z.2f}",
            f"{'†' * run.shared_device}{run.train_seconds / 60:.0f} min",
            run.hardware,
        ]
        for run in runs + pilot
    ]
    header = ["Method", "Seed", "Revisits after tasks", "Before", "At the end", "BWT_tc"]
    return grid([*header, "Time", "Timed on"], body, "lrlrrrrl")


@cache
def compared(paper, **options):
    """The paper's cells for which there are runs."""
    cells = clbench.reproduce(paper, train=False, out=REFERENCE, **options).comparison
    return cells.dropna(subset="ours_mean")


def ours(cell):
    deviation = cell.ours_std if cell.seeds > 1 else None
    return spread(METRICS[cell.metric], Summary(cell.ours_mean, deviation)).text


def published(cell):
    if isnan(cell.published_mean):
        return ""
    return spread(METRICS[cell.metric], Summary(cell.published_mean, cell.published_std)).text


def table1():
    body = [
        [
            f"`{cell.method}`",
            METRICS[cell.metric].title,
            f"{cell.seeds:.0f}",
            ours(cell),
            published(cell),
            {True: "close", False: "not close"}.get(cell.close, ""),
        ]
        for cell in compared("table1", dataset="cifar100").itertuples()
    ]
    return grid(["Method", "Metric", "Seeds", "Ours", "Published", "Verdict"], body, "llrrrl")


def classic_papers():
    body = []
    for paper in CLASSIC_PAPERS:
        cells, whole = compared(paper), len(papers.find(paper)[1])
        seeds = " to ".join(sorted({f"{count:.0f}" for count in cells.seeds}))
        close = str(int(cells.close.sum())) if len(cells) else ""
        body.append([f"`{paper}`", str(whole), str(len(cells)), seeds, close])
    return grid(["Paper", "Cells in its file", "Measured", "Seeds", "Close"], body, "lrrrr")


def misses():
    body = [
        [
            f"`{paper}`",
            f"`{cell.method}` on `{cell.dataset}`, {cell.scenario} scenario",
            METRICS[cell.metric].title,
            ours(cell),
            published(cell),
        ]
        for paper in CLASSIC_PAPERS
        for cell in compared(paper).itertuples()
        if not cell.close
    ]
    return grid(["Paper", "Cell", "Metric", "Ours", "Published"], body, "lllrr")


def unadapted():
    body = [
        [
            f"`{cell.method}`",
            f"{cell.ours_mean:.2f}",
            f"{cell.published_mean:.1f}",
            f"{cell.difference:+z.2f}",
        ]
        for cell in compared(UNADAPTED).itertuples()
    ]
    return grid(["Method", "ACC", "Published ACC", "Difference"], body, "lrrr")


UNADAPTED = "mcdonnell2023/unadapted"
CLASSIC_PAPERS = ("buzzega2020", "hsu2018", "vandeven2022", "lin2022cuber")
HEADLINE = ("leaf", "cuber")
TABLES = {
    "rates": rates,
    "classic_papers": classic_papers,
    "misses": misses,
    "unadapted": unadapted,
    "cifar10": lambda: results(("cifar10", "paper", 5), ["acc", "incremental_acc"]),
    "headline": lambda: results(PAPER, ["acc", "bwt_tc", "bwt"], HEADLINE),
    "table1": table1,
    "first_task": first_task,
    "paper_questions": lambda: questions(PAPER, control=PAPER_FIRST_TWO),
    "fast": lambda: results(FAST, ["acc", "bwt_tc", "bwt", "train_seconds", "state_mb"]),
    "fast_questions": lambda: questions(FAST, control=FAST_FIRST_TWO),
    "fashion": lambda: results(FASHION, ["acc", "bwt_tc", "bwt", "train_seconds", "state_mb"]),
    "fashion_questions": lambda: questions(FASHION, control=FASHION),
}


def filled(text):
    def table(marked):
        return f"<!-- table: {marked[1]} -->\n{TABLES[marked[1]]()}\n<!-- end -->"

    return re.sub(r"<!-- table: (\w+) -->.*?<!-- end -->", table, text, flags=re.DOTALL)


def figure():
    shown = table(PAPER, HEADLINE)
    (plot,) = (plot for plot in draw(shown) if plot.name.endswith("accuracy"))
    return encoded(plot.figure, "png", dpi=160)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text(encoding="utf-8")), encoding="utf-8")
    (ROOT / "docs" / "accuracy.png").write_bytes(figure())
