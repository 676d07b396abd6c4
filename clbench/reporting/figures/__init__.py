"""The figures of a table. Each fits one column of a paper."""

from collections.abc import Sequence

from clbench.core.files import safe_name
from clbench.core.identity import grouped
from clbench.reporting.figures import ablation, accuracy, chosen, costs, terms
from clbench.reporting.figures.canvas import Plot, house_style
from clbench.reporting.figures.styles import Styles
from clbench.reporting.metrics import METRICS, Metric
from clbench.reporting.tables import Row, Table

MOST_ROWS = 20


def draw(table: Table, ablated: Sequence[Metric] = ()) -> list[Plot]:
    rows = _drawn(table.rows)
    styles = Styles(rows)
    memories = [METRICS[key] for key in ("peak_gpu_mb", "peak_ram_mb", "state_mb")]
    cut = (
        f" Only {MOST_ROWS} of the {len(table.rows)} rows are drawn." if rows != table.rows else ""
    )
    with house_style():
        plots = [
            accuracy.progress(rows, styles),
            chosen.chosen_task(rows, styles),
            accuracy.matrices(rows),
            costs.against("time", [METRICS["train_seconds"]], rows, styles),
            costs.against("memory", [m for m in memories if table.has(m)], rows, styles),
            chosen.detector(rows, styles),
            terms.loss_terms(rows),
        ]
        shown = [plot._replace(caption=plot.caption + cut) for plot in plots if plot]
        shown[1:1] = ablation.ablations(table.rows, [m for m in ablated if table.has(m)])
    return [plot._replace(name=f"{safe_name(table.label)}-{plot.name}") for plot in shown]


def _drawn(rows: Sequence[Row]) -> list[Row]:
    """As many rows as stay legible: each method's first, before any method's second."""
    firsts = {alike[0] for alike in grouped(rows, lambda row: row.first.method).values()}
    kept = set(sorted(rows, key=lambda row: row not in firsts)[:MOST_ROWS])
    return [row for row in rows if row in kept]
