"""`compare` and `evaluate` as users ask for them, from the command line or from Python."""

import os
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from crossfield.config import compose
from crossfield.errors import require
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.evaluation.segments import figures_by
from crossfield.schema import Json
from crossfield.system import files
from crossfield.system.console import say
from crossfield.system.workspace import Workspace
from crossfield.tasks import known
from crossfield.tasks.ranking import RANKING

if TYPE_CHECKING:
    from crossfield.serving.model import Model


@dataclass
class Comparison:
    runs: Sequence[Any]  # results of training, folders, or names in MLflow; with `rows`, also loaded models
    scores: Mapping[str, Any]
    rows: Any
    baseline: str | None
    query: str
    experiment: str | None = None
    allow: Collection[str] = ()
    history: Any = None  # for saved models on `rows`

    def leaderboard(self, out: Path | None) -> Leaderboard:
        """With `out`, its files are written there and logged."""
        from crossfield.experiment import comparison, tracking

        project, workspace = compose.project(), Workspace.find()
        experiment = self.experiment or project.experiment
        with ExitStack() as stack:
            folder = stack.enter_context(files.publishing(out, "leaderboard.csv") if out else nullcontext())
            if self.rows is None:
                require(self.history is None, "--history goes with --rows; runs were scored with theirs.")
                wanted = [str(getattr(run, "out", run)) for run in self.runs]
                runs = stack.enter_context(comparison.found_runs(workspace, experiment, wanted, self.query))
                board = comparison.of_runs(runs, project.evaluation, self.scores, self.baseline)
                data_name = runs[0].record.config["data"]["name"]
            else:
                require(self.runs and not self.scores, "--rows compares saved models: name some, and give no --scores.")
                models = [named_model(source, self.allow) for source in self.runs]
                board = comparison.of_models(models, self.rows, project.evaluation, self.baseline, self.history)
                data_name = Path(self.rows).name if isinstance(self.rows, str | os.PathLike) else "rows"
            if folder:
                comparison.write_results(board, folder, data_name, tracking.commit_of(workspace))
                with tracking.opened(workspace, experiment) as store:
                    comparison.log_results(store, board, folder, data_name)
        return board


def named_model(source: Any, allow: Collection[str] = ()) -> tuple[str, "Model"]:
    from crossfield.experiment.loading import load

    if isinstance(source, str | os.PathLike):
        return str(source), load(Workspace.find(), source, allow)
    model = getattr(source, "model", source)
    return model.name, model


def evaluate(source: Any, rows: Any, by: Sequence[str]) -> Json:
    """The figures. `by` among them holds, for each column asked for, a record for each of its values."""
    from crossfield.serving.labelled import score_labelled
    from crossfield.serving.list_figures import why_no_lists, with_ranks

    _, model = named_model(source)
    scored = score_labelled(model, rows, by)
    if scored.seen:
        # A refit has seen the very rows that its log held out, which is the trap.
        require(not model.facts.get("refitted"), f"{scored.seen} Give later rows, or score build/winner.")
        say(scored.seen)
    figures: Json = {"rows": scored.rows.height, **known.figures(scored.rows)}
    options, table = compose.project().evaluation, scored.rows
    if model.catalogue and (reason := why_no_lists(scored, options)):
        require(RANKING not in model.outputs, f"{model.name} cannot be judged on these rows: {reason}.")
        say(f"No top-k figures: {reason}.")
    elif model.catalogue:
        ranked, top_k = with_ranks(scored, options)
        table, figures = ranked if RANKING in model.outputs else table, figures | top_k
    segments = {name: [known.at_k(own, options.k) for own in figures_by(table, f"by_{name}")] for name in by}
    return figures | ({"by": segments} if by else {})


def segments_frame(figures: Json) -> pl.DataFrame:
    records = [{"by": name} | record for name, own in figures["by"].items() for record in own]
    return pl.DataFrame(records, infer_schema_length=None)
