"""Entries side by side on the same rows, with baselines, a blend, intervals and a winner."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from crossfield.errors import require
from crossfield.evaluation.baselines import CONSTANT, POPULARITY, baselines, ranking_baselines
from crossfield.evaluation.blend import Blend, too_few_to_blend
from crossfield.evaluation.entry import STALE, Entry, Figures
from crossfield.evaluation.explanation import Explanation
from crossfield.evaluation.intervals import Bootstrap, Interval
from crossfield.schema import Json
from crossfield.settings.run import Evaluation
from crossfield.tasks import known
from crossfield.tasks.metrics import Metric
from crossfield.tasks.ranking import RANKING

_CLEARLY = 1.5  # times a 95% margin: the winner is the luckiest of many models and epochs on these same rows


@dataclass
class Contest:
    """A winner, and each rival's test figure minus that of the reference."""

    title: str
    metric: Metric
    winner: Entry
    reference: Entry  # the winner, unless the user named another
    gaps: dict[str, Interval]
    too_little: str | None  # all that the test rows hold, if that allows no verdict


class Leaderboard:
    """`truth` holds the `valid` and `test` rows. With a data set's `summary`, the baselines and a blend join in.

    Validation chooses the winner. Saved models on new rows have only `test`, which then orders them.
    """

    def __init__(
        self,
        entries: list[Entry],
        truth: dict[str, pl.DataFrame],
        summary: Json | None,
        options: Evaluation,
        baseline: str | None = None,
    ) -> None:
        self.truth, self.summary, self.options = truth, summary, options
        self.chosen_on = "valid" if "valid" in truth else "test"
        self.metric = self._deciding_metric(entries)
        self.task = known.task_of(self.metric)
        self.notes: list[str] = []
        self.ranking: Leaderboard | None = None  # that of the ranking models, beside one of clicks or ratings
        self.shares: dict[str, float] = {}  # of the blend's members, the largest first
        self.roles: Json = {}  # the data's settings, which say what the outcome is
        self.explanation: Explanation | None = None  # of the winner, where its model is at hand
        self.shipped: str | None = None  # what build/champion is, in the pipeline
        test = truth["test"]
        tasks = [RANKING] if self.ranks else [task for task in known.TASKS.values() if task.truth in test]
        self.bootstraps = {task: Bootstrap(task, task.outcomes(test), options.resamples) for task in tasks}
        self.slices = {
            f"{name} {role}s": mask.to_numpy()
            for role in ("user", "item")
            if role in test
            for name, mask in (("seen", test[role] >= 0), ("unseen", test[role] < 0))
        }

        self.entries, self.blend = list(entries), None
        if self.ranks:  # its blend needs the models themselves, so it comes as an entry
            self.entries += ranking_baselines(truth)
        elif summary:
            if blend := self._fit_blend(entries, summary["parts"]["train"]):
                self.entries.append(blend.entry())
                self.blend, self.shares = blend, blend.shares(self.task)
            self.entries += baselines(truth, summary["parts"]["train"])
        names = [entry.name for entry in self.entries]
        require(len(set(names)) == len(names), f"Two entries are called '{max(names, key=names.count)}'; rename one.")
        for entry in self.entries:
            self._measure(entry)
        self.entries.sort(key=lambda entry: -self._standing(entry, self.metric))
        self.contests = self._contests(baseline)

    def __getitem__(self, name: str) -> Entry:
        named = {entry.name: entry for entry in self.entries}
        require(name in named, f"No entry is called '{name}'. There are: {', '.join(named)}.")
        return named[name]

    @property
    def winner(self) -> Entry:
        return self.contests[0].winner

    @property
    def ranks(self) -> bool:
        return self.task is RANKING

    @property
    def with_ranking(self) -> list["Leaderboard"]:
        return [self, self.ranking] if self.ranking else [self]

    @property
    def reads_history(self) -> bool:
        return any(entry.stale for entry in self.entries)

    def _deciding_metric(self, entries: list[Entry]) -> Metric:
        models = [entry for entry in entries if entry.kind == "model"]
        ranks = all(model.predicts(RANKING) for model in models)
        asked = known.deciding_metric(self.options.metric) if self.options.metric else None
        if asked and (asked in RANKING.metrics) == ranks:
            return asked
        if ranks:
            return RANKING.metrics[0]
        possible = [task for task in known.TASKS.values() if task.truth in self.truth["test"]]
        shared = [task for task in possible if all(model.predicts(task) for model in models)]
        return (shared or possible)[0].metrics[0]

    def _fit_blend(self, entries: list[Entry], training: Json) -> Blend | None:
        models = [entry for entry in entries if entry.kind == "model" and entry.eligible]
        if sum(model.predicts(self.task) for model in models) < 2:
            return None
        if reason := too_few_to_blend(self.task, self.truth["valid"]):
            self.notes.append(reason)
            return None
        blend = Blend(models, self.truth["valid"], training)
        return blend if len(blend.shares(self.task)) > 1 else None  # a blend of one model is that model

    def _measure(self, entry: Entry) -> None:
        def figures(part: str) -> list[Figures]:
            seeds = (
                seed.select(pl.selectors.by_name(known.PREDICTIONS, require_all=False)) for seed in entry.seeds[part]
            )
            return [known.figures(self.truth.get(part, self.truth["test"]).hstack(seed.collect())) for seed in seeds]

        seeds = figures("test")
        entry.valid, entry.test = _mean(figures("valid")) if "valid" in entry.seeds else {}, _mean(seeds)
        entry.stale = _mean(figures(STALE)) if STALE in entry.seeds else {}
        if len(seeds) > 1:
            entry.spread = {name: float(np.std([seed[name] for seed in seeds], ddof=1)) for name in entry.test}
        for task, bootstrap in self.bootstraps.items():
            if not entry.predicts(task):
                continue
            outcomes, predicted = bootstrap.outcomes, entry.column("test", task.prediction)
            entry.curves |= task.curves(outcomes, predicted[0])
            for metric in dict.fromkeys([task.metrics[0], task.loss, *({self.metric} & set(task.metrics))]):
                entry.replicates[metric.name] = np.stack([bootstrap.replicates(metric, seed) for seed in predicted])
                entry.intervals[metric.name] = bootstrap.interval(entry.replicates[metric.name])
            for name, rows in self.slices.items() if task is self.task else ():
                if rows.any():
                    entry.slices[name] = float(
                        np.mean([self.metric.measure(outcomes[rows], p[rows]) for p in predicted])
                    )

    def _standing(self, entry: Entry, metric: Metric) -> float:
        """Higher when better, on the rows that choose."""
        figures = entry.valid if self.chosen_on == "valid" else entry.test
        return metric.sign * figures[metric.name] if metric.name in figures else -math.inf

    def _contests(self, baseline: str | None) -> list[Contest]:
        field = [entry for entry in self.entries if entry.kind != "baseline"]
        singles = [entry for entry in field if entry.kind != "blend"]
        main = self._contest(
            "Ranking winner" if self.ranks else "Winner", self.metric, field, self[baseline] if baseline else None
        )
        require(main, f"No model has a {self.metric.title} on these rows; see evaluation.metric.")
        contests = [main]
        if main and main.winner.kind == "blend":
            contests.append(self._contest("Best single model", self.metric, singles))
        for task in self.bootstraps.keys() - {self.task}:
            contests.append(self._contest(f"Best single {task.name} model", task.metrics[0], singles))
        return [contest for contest in contests if contest]

    def _contest(
        self, title: str, metric: Metric, field: list[Entry], reference: Entry | None = None
    ) -> Contest | None:
        contenders = [entry for entry in field if entry.eligible and self._standing(entry, metric) > -math.inf]
        if not contenders:
            return None
        winner = max(contenders, key=lambda entry: self._standing(entry, metric))
        reference, bootstrap = reference or winner, self.bootstraps[known.task_of(metric)]
        require(metric.name in reference.replicates, f"{reference.name} has no {metric.title} to measure gaps from.")
        gaps = {
            rival.name: bootstrap.interval(rival.replicates[metric.name], reference.replicates[metric.name])
            for rival in self.entries
            if rival is not reference
            and (rival.kind == "baseline" or rival in field)
            and metric.name in rival.replicates
        }
        return Contest(title, metric, winner, reference, gaps, bootstrap.too_little)

    def lead(self, entry: Entry, rival: Entry, metric: Metric) -> Interval:
        """How far `entry` is ahead of `rival` on the test rows."""
        ours, theirs = (metric.sign * each.replicates[metric.name] for each in (entry, rival))
        return self.bootstraps[known.task_of(metric)].interval(ours, theirs)

    def lead_over_mean(self, entry: Entry) -> Interval:
        """How far it is ahead, in the task's first metric, of predicting the test rows' mean outcome for each."""
        bootstrap, metric = self.bootstraps[self.task], self.task.metrics[0]
        truth = bootstrap.outcomes.truth
        flat = bootstrap.replicates(metric, np.full(len(truth), bootstrap.outcomes.mean(truth)))
        return bootstrap.interval(metric.sign * entry.replicates[metric.name], metric.sign * flat[None])

    @cached_property
    def beats_constant(self) -> bool:
        """Whether, on validation, the winner is clearly ahead of the constant, or in ranking of popularity."""
        bootstrap = Bootstrap(self.task, self.task.outcomes(self.truth["valid"]), self.options.resamples)
        winner, constant = (
            np.stack([bootstrap.replicates(self.metric, seed) for seed in entry.column("valid", self.task.prediction)])
            for entry in (self.winner, self[POPULARITY if self.ranks else CONSTANT])
        )
        lead = bootstrap.interval(self.metric.sign * winner, self.metric.sign * constant)
        return lead.value > _CLEARLY * (lead.value - lead.low)

    def beats_baselines(self) -> bool:
        """Whether the winner `beats_constant`, and is ahead of every baseline on validation."""
        best_baseline = max(self._standing(entry, self.metric) for entry in self.entries if entry.kind == "baseline")
        return self.beats_constant and self._standing(self.winner, self.metric) > best_baseline


def _mean(seeds: list[Figures]) -> Figures:
    return {name: float(np.mean([seed[name] for seed in seeds])) for name in seeds[0]}
