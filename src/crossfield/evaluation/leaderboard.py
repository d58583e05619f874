"""Runs side by side on the same test rows, with baselines, a blend, intervals and verdicts."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import polars as pl

from crossfield.errors import require
from crossfield.evaluation import metrics
from crossfield.evaluation.blend import Blend
from crossfield.evaluation.calibration import fit_line
from crossfield.evaluation.intervals import Bootstrap, Interval
from crossfield.experiment.record import TRUTH, RunFolder
from crossfield.schema import Array, Json, flatten

_COLUMNS = {"auc": ("label", "click_probability"), "log_loss": ("label", "click_probability")}
_COLUMNS["rmse"] = ("rating", "predicted_rating")
_PREDICTIONS = pl.selectors.by_name("click_probability", "predicted_rating", require_all=False)


@dataclass
class Entry:
    name: str
    kind: Literal["model", "blend", "baseline"]
    runs: list[RunFolder]
    valid: dict[str, float]  # here and below, means over seeds
    test: dict[str, float] = field(default_factory=dict)
    spread: dict[str, float] = field(default_factory=dict)  # standard deviations over seeds
    slices: dict[str, float] = field(default_factory=dict)
    intervals: dict[str, Interval] = field(default_factory=dict)
    replicates: dict[str, Array] = field(default_factory=dict)
    curves: dict[str, tuple[Array, ...]] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        """For one seed of a model, or for all the members of a blend."""
        total = sum(run.record.train_seconds for run in self.runs)
        return None if not self.runs else total if self.kind == "blend" else total / len(self.runs)


@dataclass
class Contest:
    """A winner chosen on validation, and each rival's gap to it on test."""

    title: str
    metric: str
    winner: Entry
    gaps: dict[str, Interval]


class Leaderboard:
    def __init__(self, runs: list[RunFolder], resamples: int) -> None:
        self.summary: Json = runs[0].record.data
        self.truth = {part: _shared_truth(runs, part) for part in ("valid", "test")}
        test = self.truth["test"]
        self.bootstrap = Bootstrap(test.height, test["group"].to_numpy() if "group" in test else None, resamples)
        self.metric = "auc" if all("auc" in run.record.metrics["valid"] for run in runs) else "rmse"
        require(all(self.metric in run.record.metrics["valid"] for run in runs), "These runs share no metric.")
        self.slices = {
            f"{name} {role}s": mask
            for role in ("user", "item")
            if role in test.columns
            for name, mask in (("seen", test[role] >= 0), ("unseen", test[role] < 0))
        }
        self.notes: list[str] = []
        self.entries: list[Entry] = []
        self.popularity: dict[str, float] = {}

        models = _by_recipe(runs)
        for name, seeds in models.items():
            valid = _mean([run.record.metrics["valid"] for run in seeds])
            self._add(Entry(name, "model", seeds, valid), [run.rows("test").select(_PREDICTIONS) for run in seeds])
        self.blend = self._add_blend(list(models.values())) if len(models) > 1 else None
        self._add_baselines()
        self.entries.sort(key=lambda entry: _loss(entry, self.metric))
        self.contests = self._contests()

    @property
    def winner(self) -> Entry:
        return self.contests[0].winner

    def _add(self, entry: Entry, seeds: list[pl.LazyFrame]) -> None:
        figures, slices, replicates = [], [], []
        for predictions in seeds:
            rows = self.truth["test"].hstack(predictions.collect())
            figures.append(metrics.figures(rows))
            arrays = {name: [rows[c].to_numpy() for c in _COLUMNS[name]] for name in _COLUMNS if name in figures[-1]}
            replicates.append({name: self.bootstrap.replicates(name, *pair) for name, pair in arrays.items()})
            if self.metric in arrays:
                measure, (truth, predicted) = getattr(metrics, self.metric), arrays[self.metric]
                masks = {name: mask.to_numpy() for name, mask in self.slices.items() if mask.any()}
                slices.append({name: measure(truth[mask], predicted[mask]) for name, mask in masks.items()})
            if "auc" in arrays and not entry.curves:
                label, probability = arrays["auc"]
                entry.curves["roc"] = metrics.roc_curve(label, probability)
                entry.curves["calibration"] = metrics.calibration_curve(label, probability)[:2]
        entry.test, entry.slices = _mean(figures), _mean(slices)
        if len(seeds) > 1:
            entry.spread = {name: float(np.std([seed[name] for seed in figures], ddof=1)) for name in entry.test}
        entry.replicates = {name: np.stack([seed[name] for seed in replicates]) for name in replicates[0]}
        entry.intervals = {name: self.bootstrap.interval(values) for name, values in entry.replicates.items()}
        self.entries.append(entry)

    def _add_blend(self, models: list[list[RunFolder]]) -> Blend:
        blend = Blend(models, self.truth["valid"], self.summary["parts"]["train"].get("ratings"))
        valid = metrics.figures(self.truth["valid"].hstack(blend.held_out_valid()))
        self._add(
            Entry("blend", "blend", blend.members()[0], valid), [pl.LazyFrame(blend.outputs(blend.scores("test")))]
        )
        return blend

    def _add_baselines(self) -> None:
        train, valid = self.summary["parts"]["train"], self.truth["valid"]
        means = {"click_probability": train.get("positive_rate"), "predicted_rating": train.get("mean_rating")}
        columns = {
            "constant": [pl.repeat(mean, pl.len()).alias(name) for name, mean in means.items() if mean is not None]
        }
        biased = []
        if "bias_label" in valid.columns:
            line = fit_line(valid.select("bias_label").to_numpy(), valid["label"].to_numpy(), logistic=True)
            logit = pl.col("bias_label").cast(pl.Float64) * line.weights[0] + line.intercept
            biased.append((1 / (1 + (-logit).exp())).alias("click_probability"))
        if "bias_rating" in valid.columns and "ratings" in train:
            biased.append(pl.col("bias_rating").clip(*train["ratings"]).alias("predicted_rating"))
        for name, predictions in (columns | ({"bias_only": biased} if biased else {})).items():
            entry = Entry(name, "baseline", [], metrics.figures(valid.with_columns(predictions)))
            self._add(entry, [self.truth["test"].lazy().select(predictions)])

    def _contests(self) -> list[Contest]:
        trained = [entry for entry in self.entries if entry.kind != "baseline"]
        singles = [entry for entry in trained if entry.kind == "model"]
        contests = [self._contest("Winner", self.metric, trained)]
        if contests[0].winner.kind == "blend":
            contests.append(self._contest("Best single model", self.metric, singles))
        if self.metric != "rmse" and (raters := [entry for entry in singles if "rmse" in entry.valid]):
            contests.append(self._contest("Best single rating model", "rmse", raters))
        return contests

    def _contest(self, title: str, metric: str, field: list[Entry]) -> Contest:
        winner = min(field, key=lambda entry: _loss(entry, metric))
        rivals = [e for e in self.entries if e is not winner and (e.kind == "baseline" or any(e is f for f in field))]
        gaps = {
            rival.name: self.bootstrap.interval(rival.replicates[metric], winner.replicates[metric])
            for rival in rivals
            if metric in rival.replicates and metric in winner.replicates
        }
        return Contest(title, metric, winner, gaps)


def _loss(entry: Entry, metric: str) -> float:
    return entry.valid.get(metric, np.nan) * (1 if metric in metrics.LOWER_IS_BETTER else -1)


def _mean(seeds: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([seed[name] for seed in seeds])) for name in (seeds[0] if seeds else ())}


def _shared_truth(runs: list[RunFolder], part: str) -> pl.DataFrame:
    columns: dict[str, pl.Series] = {}
    for run in runs:
        truth = run.rows(part).select(pl.selectors.by_name(*TRUTH, require_all=False)).collect()
        same = run.record.data["rows"][part] == runs[0].record.data["rows"][part]
        shared = [name for name in ("label", "rating") if name in columns and name in truth.columns]
        require(
            same and all(truth[name].equals(columns[name]) for name in shared),
            f"{runs[0].record.run_name} and {run.record.run_name} were scored on different {part} rows "
            "or labels, so they cannot be compared.",
        )
        columns = truth.to_dict() | columns
    return pl.DataFrame(columns)


def _by_recipe(runs: list[RunFolder]) -> dict[str, list[RunFolder]]:
    """Runs that differ only in their seed are one model. Namesakes are told apart by the settings that differ."""
    recipes: dict[str, dict[int, RunFolder]] = {}
    for run in runs:
        recipes.setdefault(run.record.recipe, {}).setdefault(run.record.seed, run)
    groups = [[seeds[seed] for seed in sorted(seeds)] for seeds in recipes.values()]
    named, used = {}, Counter[str]()
    for group in groups:
        name, own = group[0].record.name, flatten(group[0].record.config)
        others = [flatten(g[0].record.config) for g in groups if g[0].record.name == name]
        keys = [key for key in own if key not in ("seed", "out") and any(o.get(key) != own[key] for o in others)]
        name = " ".join([name, *(f"{key.rpartition('.')[2]}={own[key]}" for key in keys[:3])])
        used[name] += 1
        named[name if used[name] == 1 else f"{name} ({used[name]})"] = group
    return named
