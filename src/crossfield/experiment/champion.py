"""The pipeline's last step: compare its models, and make the one to ship."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from crossfield.data.dataset import Dataset
from crossfield.errors import require
from crossfield.evaluation import verdicts
from crossfield.evaluation.entry import STALE, Entry
from crossfield.evaluation.explanation import explain
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.experiment import comparison, entries, tracking
from crossfield.experiment.record import LEFT_OUT, RunFolder, RunRecord, model_facts
from crossfield.schema import Array, Batch
from crossfield.serving.export import export_failure
from crossfield.serving.model import Model
from crossfield.serving.ranking import Ranking
from crossfield.settings.run import Champion, Evaluation
from crossfield.system.workspace import Workspace

Refit = Callable[[RunFolder], Model | str]  # a run's model trained again on all rows, or why that failed


class Finals:
    """The runs of one pipeline, which share a data set."""

    def __init__(self, folders: list[Path], workspace: Workspace, options: Evaluation, champion: Champion) -> None:
        reasons = [f"Left out: {(f / LEFT_OUT).read_text('utf-8')}" for f in folders if (f / LEFT_OUT).exists()]
        runs = [RunFolder(seed) for folder in folders for seed in sorted(folder.glob("seed*"))]
        require(runs, "\n".join(["None of the pipeline's models could be trained.", *reasons]))
        self.commit, self.runs, self.first = tracking.commit_of(workspace), entries.entries_of(runs), runs[0].record
        self.models = {run: Model.load(run.folder, workspace) for run in runs}
        for entry, seeds in self.runs.items():
            reasons += [f"{entry.name} {note}." for note in seeds[0].record.notes]
            if champion.onnx and (failure := export_failure(self.models[seeds[0]].members[0])):
                entry.eligible = False
                reasons.append(f"Not in the running, since champion.onnx is set: {entry.name}, as {failure}.")
        self.board = Leaderboard(list(self.runs), entries.shared_truth(runs), self.first.data, options)
        self.board.roles = self.first.config["data"]
        self.board.notes += reasons
        self._rank_catalogue(options)

    def runs_in(self, entry: Entry) -> list[RunFolder]:
        """All seeds of a blend's members, or a model's best seed."""
        if self.board.blend and entry.kind == "blend":
            return [run for member in self.board.blend.members for run in self.runs[member]]
        metric = self.board.metric
        return [max(self.runs[entry], key=lambda run: metric.sign * run.record.metrics["valid"].get(metric.name, 0))]

    def scored_model(self, entry: Entry) -> Model:
        runs = self.runs_in(entry)
        model = self._assemble(entry, [self.models[run] for run in runs])
        if entry.kind == "blend":
            figures = {"valid": entry.valid, "test": entry.test, STALE: entry.stale}
            model.facts = model_facts(figures, self.first.data["digest"], self.commit)
        return model

    def _assemble(self, entry: Entry, parts: list[Model]) -> Model:
        """With the weights and the calibration that validation chose."""
        blend = self.board.blend if entry.kind == "blend" else None
        outputs = blend.outputs_over_seeds() if blend else self.models[self.runs_in(entry)[0]].outputs
        widest = max(parts, key=lambda part: len(part.encoder.fields))
        return replace(widest, name=entry.name, members=[part.members[0] for part in parts], outputs=outputs)

    def _rank_catalogue(self, options: Evaluation) -> None:
        board, catalogue = self.board, next(iter(self.models.values())).catalogue
        if catalogue is None:
            return
        ranking = Ranking(catalogue, board.truth["test"], board.truth["valid"], options)
        ranked = [entry for entry in board.entries if entry.kind != "baseline"]
        for entry, figures in zip(ranked, ranking.of_models(list(map(self.scored_model, ranked))), strict=True):
            entry.test |= figures
        board.popularity = ranking.of_popularity()
        board.ranked = (catalogue.items.height, len(ranking.users))

    def explain(self, dataset: Dataset) -> None:
        """With the winner as it was scored, since its refit has seen the validation rows."""
        board, model = self.board, self.scored_model(self.board.winner)

        def predict(batch: Batch) -> Array:
            return model.outputs[board.task](model.scores(batch))

        board.explanation = explain(predict, len(model.encoder.fields), dataset.valid, dataset.encoder, board.metric)

    def champion(self, refit: Refit | None) -> Model:
        """The winner, with each member refitted if that is asked for and works."""
        board, winner, model = self.board, self.board.winner, self.scored_model(self.board.winner)
        facts = model.facts | {"commit": self.commit, "beats_baselines": board.beats_baselines()}
        facts["made_of"] = [run.record.run_name for run in self.runs_in(winner)]
        parts = [refit(run) for run in self.runs_in(winner)] if refit else []
        if failures := [part for part in parts if isinstance(part, str)]:
            board.shipped = f"build/champion is {winner.name} as it was scored, since a refit of {failures[0]}"
        elif parts:
            model = self._assemble(winner, [part for part in parts if isinstance(part, Model)])
            assert model.trained is not None
            facts["refitted"] = True
            period = f" ({model.trained.period})" if model.trained.period else ""
            board.shipped = (
                f"build/champion is {winner.name} refitted on {model.trained.rows:,} rows{period}. "
                "The figures describe the models before any refit; build/winner is the one that was scored."
            )
        else:
            board.shipped = f"build/champion is {winner.name} as it was scored, since champion.refit is off."
        return replace(model, facts=facts | {"doubt": verdicts.doubt(board)})

    def log(self, store: tracking.Store, report: Path) -> None:
        """Makes sure that the store has every run, since DVC may have restored them from elsewhere."""
        run_ids = {run: store.log_finished(run) for run in self.models}
        if self.board.blend:
            with tempfile.TemporaryDirectory(dir=report.parent) as scratch:
                store.log_finished(self._blend_run(Path(scratch), run_ids))
        comparison.log_results(store, self.board, report, self.data_name)

    @property
    def data_name(self) -> str:
        return self.first.config["data"]["name"]

    def _blend_run(self, folder: Path, run_ids: dict[RunFolder, str]) -> RunFolder:
        entry = self.board["blend"]
        model, runs = self.scored_model(entry), self.runs_in(entry)
        model.save(folder / "model")
        names = [run.record.run_name for run in runs]
        weights = {task.name: dict(zip(names, line.weights, strict=True)) for task, line in model.outputs.items()}
        tags = {"kind": "blend", "model": "blend", "data_digest": self.first.data["digest"]}
        tags |= tracking.metric_tags(self.board.metric) | {"members": ",".join(run_ids[run] for run in runs)}
        record = RunRecord(
            name="blend",
            run_name=f"blend-{self.data_name}",
            experiment=self.first.experiment,
            config={"model": {"name": "blend", "weights": weights}},
            data=self.first.data,
            tags=tags,
            train_seconds=entry.seconds or 0,
        )
        return RunFolder.write(folder, record, {}, {"valid": entry.valid, "test": entry.test})
