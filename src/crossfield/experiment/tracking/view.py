"""The view of the runs table that the link opens: the best run first, by its validation figure."""

import json

from mlflow.entities import Run

from crossfield.experiment.tracking.names import search_all
from crossfield.experiment.tracking.store import Store

_KEY = "crossfield"
_CLICK_FIGURES = ("auc", "log_loss")


def runs_page(store: Store) -> str:
    """The page's address on the server. The view is saved in the experiment, where MLflow keeps shared views."""
    runs = search_all(store.client, store.id, "attributes.status = 'FINISHED'")
    metric, higher_is_better = _figure(runs)
    logged = {key for run in runs for key in run.data.metrics}
    beside = sorted(logged & {"valid_auc", "valid_log_loss", "valid_rmse", "train_seconds"}, reverse=True)
    columns = [f"metrics.`{key}`" for key in dict.fromkeys([f"valid_{metric}", *beside])]
    view = {
        "orderByKey": columns[0],
        "orderByAsc": not higher_is_better,
        "selectedColumns": ["attributes.`Dataset`", *columns],
    }
    store.client.set_experiment_tag(store.id, f"mlflow.sharedViewState.{_KEY}", json.dumps(view))
    return f"/#/experiments/{store.id}/runs?workflowType=machine_learning&viewStateShareKey={_KEY}"


def _figure(runs: list[Run]) -> tuple[str, bool]:
    """The latest model's figure and whether higher is better. Click figures go first."""
    models = [run for run in runs if run.data.tags.get("kind") in ("train", "blend")]
    figures = [_figure_of(run) for run in models or runs]  # an experiment may hold only sweeps
    clicks = [figure for figure in figures if figure[0] in _CLICK_FIGURES]
    return (clicks or figures or [("auc", True)])[0]


def _figure_of(run: Run) -> tuple[str, bool]:
    if "metric" in run.data.tags:
        return run.data.tags["metric"], run.data.tags.get("higher_is_better") == "True"
    return ("auc", True) if "valid_auc" in run.data.metrics else ("rmse", False)  # the first release had no such tags
