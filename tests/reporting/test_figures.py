from importlib.metadata import distribution

import pytest

from clbench import Report, UsageError
from clbench.reporting.figures import Styles, draw
from clbench.reporting.tables import make_tables
from reporting.made_up import result

DETECT = {"kind": "detect", "lower": 0, "threshold": 1}
EVENTS = [
    DETECT | {"task": 1, "distance": 3, "upper": 0, "fired": False},
    DETECT | {"task": 2, "distance": 7, "upper": 1.3, "fired": True},
    {"kind": "revisit", "task": 2},
]


def styles_of(methods):
    (table,) = make_tables([result(method) for method in methods], 0)
    return {row.label: Styles(table.rows)(row) for row in table.rows}


def test_a_method_keeps_its_colour_and_differs_from_however_many_others():
    built_in = distribution("clbench").entry_points.select(group="clbench.methods").names
    styles = styles_of([*built_in, *(f"plugin{number}" for number in range(40))])
    assert len({(style["color"], style["marker"]) for style in styles.values()}) == len(styles)
    assert styles_of(["wsn"])["wsn"] == styles["wsn"]


def test_figures_draw_the_runs_numbers():
    (table,) = make_tables([result("leaf", events=EVENTS, chosen_task=0)], 0)
    axes = {
        plot.name.split("paper-")[1]: plot.figure.axes for plot in draw(table, Styles(table.rows))
    }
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
    plot = draw(table, Styles(table.rows))[0]
    assert plot.figure.legends[0].get_texts()[-1].get_text() == "worst"
    assert "20 of the 26 rows" in plot.caption
