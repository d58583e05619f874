"""The runs of one leaderboard of the pipeline, and the models that its entries stand for."""

from collections.abc import Callable
from dataclasses import replace

from crossfield.evaluation.entry import STALE, Entry
from crossfield.evaluation.leaderboard import Contest
from crossfield.experiment import comparison, entries
from crossfield.experiment.ranking_blend import RankingBlend
from crossfield.experiment.record import RunFolder, model_facts
from crossfield.serving.export import export_failure
from crossfield.serving.model import Model
from crossfield.serving.rankers import ranks_by_events
from crossfield.settings.run import Evaluation, Lists
from crossfield.system.workspace import Workspace
from crossfield.tasks.known import Outputs, task_of

Refit = Callable[[RunFolder], Model | str]  # a run's model trained again on all rows, or why that failed


class Finalists:
    """Runs that share a data set, and that all rank or all predict. `beside` says that other finalists predict."""

    def __init__(
        self,
        runs: list[RunFolder],
        workspace: Workspace,
        options: Evaluation,
        onnx: bool,
        beside: bool,
        commit: str | None,
    ) -> None:
        self.runs, self.first, self.commit, reasons = entries.entries_of(runs), runs[0].record, commit, []
        self.models = {run: Model.load(run.folder, workspace) for run in runs}
        self.rankers = {e.name: seeds[0] for e, seeds in self.runs.items() if ranks_by_events(self.models[seeds[0]])}
        for entry, seeds in self.runs.items():
            model = self.models[seeds[0]]
            if beside and self.rankers and not ranks_by_events(model):
                entry.eligible = False
                reasons.append(f"Not in the running, since it has fields of its own beside the winner's: {entry.name}.")
            elif onnx and not runs[0].ranks and (failure := export_failure(model.members[0])):
                entry.eligible = False
                reasons.append(f"Not in the running, since champion.onnx is set: {entry.name}, as {failure}.")
        truth, self.ranking_blend = entries.shared_truth(runs), None
        if self.rankers:
            blend = RankingBlend(
                {n: self.models[run] for n, run in self.rankers.items()}, truth, Lists(**self.first.config["lists"])
            )
            # Where only baselines have a share, one run is still needed, for its events.
            members = [name for name in self.rankers if name in blend.shares] or list(self.rankers)[:1]
            self.rankers = {name: self.rankers[name] for name in members}
            blend.entry.seconds = sum(run.record.train_seconds for run in self.rankers.values())
            self.ranking_blend = None if list(blend.shares) == members[:1] else blend  # one model is no blend
        self.board = comparison.board_of(
            self.runs, [self.ranking_blend.entry] if self.ranking_blend else [], truth, options
        )
        self.board.notes += reasons
        if self.ranking_blend:
            self.board.shares = self.ranking_blend.shares

    def runs_in(self, entry: Entry) -> list[RunFolder]:
        """The runs that a blend is made of; or a model's best seed, and that of each winner of a task that it lacks."""
        if entry.kind == "blend":
            blend = self.board.blend
            return [run for member in blend.members for run in self.runs[member]] if blend else [*self.rankers.values()]
        return [
            max(self.runs[own], key=lambda run: metric.sign * run.record.metrics["valid"].get(metric.name, 0))
            for own, metric in [(entry, self.board.metric), *((c.winner, c.metric) for c in self._beside(entry))]
        ]

    def _beside(self, entry: Entry) -> list[Contest]:
        return [contest for contest in self.board.contests if not entry.predicts(task_of(contest.metric))]

    def scored_model(self, entry: Entry) -> Model:
        model = self._assemble(entry, [self.models[run] for run in self.runs_in(entry)])
        if entry.kind == "blend":
            figures = {"valid": entry.valid, "test": entry.test, STALE: entry.stale}
            model.facts = model_facts(figures, self.first.data["digest"], self.commit)
        return model

    def _assemble(self, entry: Entry, parts: list[Model]) -> Model:
        """With the weights and the calibration that validation chose."""
        if entry.kind == "blend" and self.ranking_blend:
            return self.ranking_blend.model(dict(zip(self.rankers, parts, strict=True)))
        blend = self.board.blend if entry.kind == "blend" else None
        outputs = blend.outputs_over_seeds() if blend else Outputs()
        for member, run in enumerate([] if blend else self.runs_in(entry)):
            for task, line in self.models[run].outputs.items():
                outputs.setdefault(
                    task, replace(line, weights=[line.weights[0] * (n == member) for n in range(len(parts))])
                )
        widest = max(parts, key=lambda part: len(part.encoder.fields))
        return replace(widest, name=entry.name, members=[part.members[0] for part in parts], outputs=outputs)

    def shipped(self, refit: Refit | None) -> tuple[Model, str]:
        """The winner, with each member refitted if that is asked for and works, and those facts in words."""
        winner, model = self.board.winner, self.scored_model(self.board.winner)
        facts = model.facts | {"made_of": [run.record.run_name for run in self.runs_in(winner)]}
        parts = [refit(run) for run in self.runs_in(winner)] if refit else []
        name = winner.name + "".join(
            f", with {c.winner.name} for {task_of(c.metric).name}s," for c in self._beside(winner)
        )
        failures = [part for part in parts if isinstance(part, str)]
        if failures or not parts:
            why = f"a refit of {failures[0]}" if failures else "champion.refit is off."
            return replace(model, facts=facts), f"{name} as it was scored, since {why}"
        model = self._assemble(winner, [part for part in parts if isinstance(part, Model)])
        assert model.trained is not None
        period = f" ({model.trained.period})" if model.trained.period else ""
        what = f"{name} refitted on {model.trained.rows:,} rows{period}."
        return replace(model, facts=facts | {"refitted": True}), what
