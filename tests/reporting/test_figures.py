import io

import numpy as np
import pytest

from clbench import Report, UsageError
from clbench.core.shipped import titles
from clbench.reporting.figures import draw
from clbench.reporting.figures.styles import Styles
from clbench.reporting.tables import make_tables
from reporting.made_up import ablated, result, seeds

DETECT = {"kind": "detect", "lower": 0, "threshold": 1}
EVENTS = [
    DETECT | {"task": 1, "distance": 3, "upper": 0, "fired": False},
    DETECT | {"task": 2, "distance": 7, "upper": 1.3, "fired": True},
    {"kind": "revisit", "task": 2},
]


def styles_of(runs):
    (table,) = make_tables(runs, 0)
    return {row.label: Styles(table.rows)(row) for row in table.rows}


@pytest.mark.parametrize("seed", range(3))
def test_any_twenty_rows_have_twenty_colours_and_a_method_keeps_its_marker(seed):
    methods = np.random.RandomState(seed).permutation([*titles("method"), "mine", "yours"])
    runs = [result(str(method)) for method in methods[methods != "leaf"][:16]]
    styles = styles_of(runs + [result("leaf", overrides={"h": h}) for h in range(4)])
    assert len({style["color"] for style in styles.values()}) == 20
    assert styles_of([result("leaf")])["leaf"]["marker"] == styles["leaf (h=3)"]["marker"]


def test_lines_that_merge_are_drawn_again_apart():
    runs = [result(f"m{n}", accuracy=[[99 + n / 20], [98 + n / 20] * 2]) for n in range(11)]
    figure = Report([*runs, result("low", accuracy=[[99], [40, 99]])]).figures()
    whole, closer = figure["digits-paper-accuracy"].axes[:2]
    ends = sorted(line.get_ydata()[-1] for line in closer.lines)
    assert len(whole.lines) == 12 and ends == pytest.approx(np.linspace(-0.25, 0.25, 11))
    assert np.ptp(closer.get_ylim()) < 1


def test_a_curve_has_its_band_and_its_seeds_and_fits_a_column():
    figures = Report(seeds("wsn", [70, 72, 74]) + seeds("gpm", [20])).figures()
    figure, saved = figures["digits-paper-accuracy"], io.BytesIO()
    (band,) = figure.axes[0].collections
    assert set(band.get_paths()[0].vertices[:, 1]) == {70, 74}
    assert [text.get_text() for text in figure.legends[0].texts] == ["WSN, n=3", "GPM, n=1"]
    assert {each.get_figwidth() for each in figures.values()} == {3.3}
    figure.savefig(saved, format="pdf")
    assert b"Type3" not in saved.getvalue()


@pytest.mark.parametrize(
    ("values", "places", "scale"),
    [
        ([0.2, 0.4, 1], [0.2, 0.4, 1], "linear"),
        ([0.01, 0.1, 10], [0.01, 0.1, 10], "log"),
        ([0, 0.01, 10], [0, 1, 2], "linear"),
        (["adam", "adamw", "sgd"], [0, 1, 2], "linear"),
    ],
)
def test_an_ablation_has_a_figure_of_the_metric_against_its_option(values, places, scale):
    runs = [run for h, acc in zip(values, (60, 80, 70), strict=True) for run in ablated(h, [acc])]
    figures = Report([*runs, *seeds("wsn", [65])]).figures(metrics="acc")
    (axes,) = figures["digits-paper-ablation-h"].axes
    assert [*axes.lines[0].get_xdata()] == places and [*axes.lines[0].get_ydata()] == [60, 80, 70]
    assert axes.get_xscale() == scale and axes.lines[-1].get_ydata()[0] == 65
    assert [label.get_text() for label in axes.get_xticklabels()] == [*map(str, values)]


def test_figures_draw_the_runs_numbers():
    (table,) = make_tables([result("leaf", events=EVENTS, chosen_task=0)], 0)
    axes = {plot.name.split("paper-")[1]: plot.figure.axes for plot in draw(table)}
    assert list(axes["accuracy"][0].lines[0].get_ydata()) == [80, 77.5, 76]
    _, mean, rings = axes["chosen-task"][0].lines
    assert list(mean.get_ydata()) == [80, 85, 78]
    assert rings.get_xydata().tolist() == [[2, 78]]
    assert axes["matrix"][0].images[0].get_array().tolist()[1] == [85, 70, None]
    assert axes["time"][0].lines[0].get_xydata().tolist() == [[12, 76]]
    assert [panel.lines[0].get_xdata()[0] for panel in axes["memory"]] == [400, 1.5]
    assert [list(panel.lines[0].get_ydata()) for panel in axes["detector"]] == [[3, 7], [0, 1.3]]


def test_figures_are_saved_whatever_the_names_and_never_over_each_other(tmp_path):
    names = {"method": r"$\nonsense{$", "dataset": "../up", "accuracy": [[50]]}
    paths = Report([result(**names), result(**names, backbone="lenet")]).save_figures(tmp_path)
    assert sorted(paths) == sorted(tmp_path.iterdir()) and len(paths) == 8
    assert all(path.read_bytes().startswith(b"%PDF") for path in paths)


def test_an_unknown_figure_format_is_refused(tmp_path):
    with pytest.raises(UsageError, match="figure format"):
        Report([result()]).save_figures(tmp_path, "gif")


def test_many_rows_of_one_method_do_not_crowd_another_out():
    runs = [result("leaf", overrides={"h": h}) for h in range(25)]
    (table,) = make_tables([*runs, result("worst", accuracy=[[1], [1, 1], [1, 1, 1]])], 0)
    plot = draw(table)[0]
    assert plot.figure.legends[0].get_texts()[-1].get_text() == "worst"
    assert "20 of the 26 rows" in plot.caption
