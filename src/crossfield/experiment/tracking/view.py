"""The view of the runs table that the link opens: the best run first, by its validation figure."""

import json

from mlflow.entities import Run

from crossfield.experiment.tracking.names import search_all
from crossfield.experiment.tracking.store import Store
from crossfield.tasks.known import METRICS, TASKS, task_of
from crossfield.tasks.metrics import Metric

_KEY = "crossfield"


def runs_page(store: Store) -> str:
    """The page's address on the server. The view is saved in the experiment, where MLflow keeps shared views."""
    runs = search_all(store.client, store.id, "attributes.status = 'FINISHED'")
    metric, logged = _sorting_metric(runs), {key for run in runs for key in run.data.metrics}
    usual = [f"valid_{each.name}" for task in TASKS.values() for each in (task.metrics[0], task.loss)]
    # MLflow puts attributes first and metrics in alphabetical order, and a laptop has room for about two columns.
    first = f"valid_{metric.name}"
    columns = [f"metrics.`{key}`" for key in (first, *sorted(key for key in logged & set(usual) if key > first))]
    view = {"orderByKey": columns[0], "orderByAsc": not metric.higher_is_better, "selectedColumns": columns}
    store.client.set_experiment_tag(store.id, f"mlflow.sharedViewState.{_KEY}", json.dumps(view))
    return f"/#/experiments/{store.id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"


def _sorting_metric(runs: list[Run]) -> Metric:
    """That of the latest model, among those of the task that a leaderboard would prefer."""
    models = [run for run in runs if run.data.tags.get("kind") in ("train", "blend")]
    used = [metric for run in models or runs if (metric := _metric_of(run))]  # an experiment may hold only sweeps
    return min(used or METRICS.values(), key=lambda metric: list(TASKS.values()).index(task_of(metric)))


def _metric_of(run: Run) -> Metric | None:
    logged = (metric for name, metric in METRICS.items() if f"valid_{name}" in run.data.metrics)
    return METRICS.get(run.data.tags.get("metric", "")) or next(logged, None)  # the first release had no such tag
