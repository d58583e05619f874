"""The pipeline's last step: compare its models, and make the one to ship."""

import tempfile
from dataclasses import replace
from pathlib import Path

from crossfield.data.dataset import Dataset
from crossfield.errors import require
from crossfield.evaluation import verdicts
from crossfield.evaluation.entry import Entry
from crossfield.evaluation.explanation import explain
from crossfield.experiment import comparison, entries, tracking
from crossfield.experiment.finalists import Finalists, Refit
from crossfield.experiment.record import LEFT_OUT, RunFolder, RunRecord
from crossfield.schema import Array, Batch
from crossfield.serving.model import Model
from crossfield.settings.run import Champion, Evaluation
from crossfield.system.workspace import Workspace


class Finals:
    """The runs of one pipeline. Where some predict and some rank, the winner of the first takes that of the second."""

    def __init__(self, folders: list[Path], workspace: Workspace, options: Evaluation, champion: Champion) -> None:
        reasons = [f"Left out: {(f / LEFT_OUT).read_text('utf-8')}" for f in folders if (f / LEFT_OUT).exists()]
        runs = [RunFolder(seed) for folder in folders for seed in sorted(folder.glob("seed*"))]
        require(runs, "\n".join(["None of the pipeline's models could be trained.", *reasons]))
        self.commit = tracking.commit_of(workspace)
        main, *ranking = entries.by_kind(runs)
        self.main = Finalists(main, workspace, options, champion.onnx, False, self.commit)
        self.ranking = Finalists(ranking[0], workspace, options, False, True, self.commit) if ranking else None
        self.board = self.main.board
        self.board.ranking = self.ranking.board if self.ranking else None
        self.board.notes += reasons
        # A network has fields of its own, which the model that predicts could not carry.
        self.recommending = self.ranking if self.ranking and self.ranking.rankers else None

    @property
    def data_name(self) -> str:
        return self.main.first.config["data"]["name"]

    def winner(self) -> Model:
        """As it was scored."""
        ranker = self.recommending.scored_model(self.recommending.board.winner) if self.recommending else None
        return replace(self.main.scored_model(self.board.winner), ranker=ranker)

    def explain(self, dataset: Dataset) -> None:
        """With the winner as it was scored, since its refit has seen the validation rows."""
        board, model = self.board, self.main.scored_model(self.board.winner)

        def predict(batch: Batch) -> Array:
            return model.outputs[board.task](model.scores(batch))

        if not board.ranks:
            fields = len(model.encoder.fields)
            board.explanation = explain(predict, fields, dataset.valid, dataset.encoder, board.metric)

    def champion(self, refit: Refit | None) -> Model:
        model, what = self.main.shipped(refit)
        self.board.shipped = f"build/champion is {what}"
        if model.facts.get("refitted"):
            self.board.shipped += (
                " The figures describe the models before any refit; build/winner is the one that was scored."
            )
        if self.recommending:
            model.ranker, what = self.recommending.shipped(refit)
            self.recommending.board.shipped = f"build/champion recommends with {what}"
        elif self.ranking:
            self.ranking.board.shipped = "build/champion cannot carry a ranking network, and recommends by prediction."
        verdict = {"beats_baselines": self.board.beats_baselines(), "doubt": verdicts.doubt(self.board)}
        return replace(model, facts=model.facts | {"commit": self.commit} | verdict)

    def log(self, store: tracking.Store, report: Path) -> None:
        """Makes sure that the store has every run, since DVC may have restored them from elsewhere."""
        for finalists in filter(None, (self.main, self.ranking)):
            run_ids = {run: store.log_finished(run) for run in finalists.models}
            for entry in (entry for entry in finalists.board.entries if entry.kind == "blend"):
                with tempfile.TemporaryDirectory(dir=report.parent) as scratch:
                    store.log_finished(self._blend_run(finalists, entry, Path(scratch), run_ids))
        comparison.log_results(store, self.board, report, self.data_name)

    def _blend_run(self, finalists: Finalists, entry: Entry, folder: Path, run_ids: dict[RunFolder, str]) -> RunFolder:
        model, runs, first = finalists.scored_model(entry), finalists.runs_in(entry), finalists.first
        model.save(folder / "model")
        names = [run.record.run_name for run in runs]
        if blend := finalists.ranking_blend:
            names = [name for name, weight in blend.weights.items() if weight]
        weights = {task.name: dict(zip(names, line.weights, strict=True)) for task, line in model.outputs.items()}
        tags = {"kind": "blend", "model": entry.name, "data_digest": first.data["digest"]}
        tags |= tracking.metric_tags(finalists.board.metric) | {"members": ",".join(run_ids[run] for run in runs)}
        record = RunRecord(
            name=entry.name,
            run_name=f"{entry.name}-{self.data_name}",
            experiment=first.experiment,
            config={"model": {"name": entry.name, "weights": weights}},
            data=first.data,
            tags=tags,
            train_seconds=entry.seconds or 0,
        )
        return RunFolder.write(folder, record, {}, {"valid": entry.valid, "test": entry.test})
