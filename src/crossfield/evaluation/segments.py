"""Figures for each value of a column, or each period."""

import polars as pl

from crossfield.schema import Json
from crossfield.tasks.known import tasks_in
from crossfield.tasks.metrics import ratio
from crossfield.tasks.ranking import RANKING

_MOST_PERIODS = 12
_PERIODS = dict.fromkeys(("10m", "1h", "6h"), "%Y-%m-%d %H:%M") | dict.fromkeys(("1d", "2d", "1w"), "%Y-%m-%d")
_PERIODS |= dict.fromkeys(("1mo", "3mo"), "%Y-%m") | dict.fromkeys(("1y", "2y", "5y"), "%Y")


def figures_by(rows: pl.DataFrame, column: str) -> list[Json]:
    """For rows with their truth and predictions: a record for each value, in order. NaN becomes None."""
    records = []
    in_order = rows.sort(pl.col(column).cast(pl.Float64, strict=False), column, nulls_last=True, maintain_order=True)
    for (value,), own in in_order.group_by(column, maintain_order=True):
        record = {"value": value, "rows": own.height}
        for position, task in enumerate(tasks_in(own)):
            outcomes, predicted = task.outcomes(own), own[task.prediction].to_numpy()
            record |= {metric.name: metric.measure(outcomes, predicted) for metric in (task.metrics[0], task.loss)}
            if position == 0 and task is not RANKING:
                observed = outcomes.mean(outcomes.truth)
                record["predicted_over_observed"] = (
                    float(ratio(outcomes.mean(predicted), observed)) if observed else None
                )
        records.append({key: None if found != found else found for key, found in record.items()})
    return records


def periods(times: pl.Series) -> pl.Series:
    """The start of each time's period as text, for the shortest period that makes few of them."""
    moments = times.cast(pl.Datetime("us"))
    for every, style in _PERIODS.items():
        starts = moments.dt.truncate(every)
        if starts.n_unique() <= _MOST_PERIODS:
            return starts.dt.strftime(style)
    return moments.dt.strftime("%Y")
