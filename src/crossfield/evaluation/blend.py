"""A blend of trained models, fitted on validation rows."""

from dataclasses import replace

import numpy as np
import polars as pl

from crossfield.evaluation.entry import STALE, STALE_VALID, Entry
from crossfield.schema import Array, Json
from crossfield.tasks.base import Task
from crossfield.tasks.known import TASKS, Outputs

_FOLDS = 5
_LEAST_SHARE = 0.04  # a member with less of a say is not worth its time in refits and serving
_FEWEST = 4 * _FOLDS  # validation rows of each kind; with fewer, weights are noise and folds differ wildly


def too_few_to_blend(task: Task, valid: pl.DataFrame) -> str | None:
    evidence = task.evidence(task.outcomes(valid))
    scarce = (kind for kind, weights in evidence.items() if np.count_nonzero(weights) < _FEWEST)
    return next((f"No blend: the validation rows hold fewer than {_FEWEST} {kind}." for kind in scarce), None)


class Blend:
    """For each task, one weight for each model, shared by its seeds."""

    def __init__(self, models: list[Entry], valid: pl.DataFrame, training: Json) -> None:
        self.models, self.training = models, training
        serves = {task: np.array([model.predicts(task) for model in models]) for task in TASKS.values()}
        self.serves = {task: mask for task, mask in serves.items() if mask.any()}
        self.outcomes = {task: task.outcomes(valid) for task in self.serves}
        self.valid_scores = self._scores("valid")
        # Many users score with no fresh history, so the weights are fitted on the rows with it and without.
        stale = [self._scores(STALE_VALID)] if any(STALE_VALID in model.seeds for model in models) else []
        self.cases = [self.valid_scores, *stale]
        self.outputs = self._fit(np.ones(valid.height, bool))
        weighted = np.any([calibration.weights for calibration in self.outputs.values()], axis=0)
        self.members = [model for model, used in zip(models, weighted, strict=True) if used]

    def _scores(self, part: str) -> Array:
        return np.stack([np.mean(model.column(part, "score"), axis=0) for model in self.models], axis=1)

    def _fit(self, rows: Array) -> Outputs:
        outputs, scores = Outputs(), np.concatenate([case[rows] for case in self.cases])
        rows = np.tile(np.flatnonzero(rows), len(self.cases))
        for task, mask in self.serves.items():
            outputs[task] = task.calibrate(scores * mask, self.outcomes[task][rows], self.training)
            pull = np.array(outputs[task].weights) * scores.std(0)
            if (idle := (pull > 0) & (pull < _LEAST_SHARE * pull.sum()) & (pull < pull.max())).any():
                outputs[task] = task.calibrate(scores * (pull > 0) * ~idle, self.outcomes[task][rows], self.training)
        return outputs

    def shares(self, task: Task) -> dict[str, float]:
        """Each member's part in moving this task's prediction, the largest first."""
        pull = np.array(self.outputs[task].weights) * self.valid_scores.std(0)
        return {self.models[n].name: float(pull[n] / pull.sum()) for n in np.argsort(-pull) if pull[n] > 0}

    def entry(self) -> Entry:
        seeds = {"valid": [self._cross_fitted()], "test": [pl.LazyFrame(self.outputs(self._scores("test")))]}
        if any(STALE in member.seeds for member in self.members):
            seeds[STALE] = [pl.LazyFrame(self.outputs(self._scores(STALE)))]
        seconds = sum((member.seconds or 0) * len(member.seeds["test"]) for member in self.members)
        return Entry("blend", "blend", seeds, "a weighted sum of other models' scores", seconds)

    def _cross_fitted(self) -> pl.LazyFrame:
        """Predictions for validation rows from weights fitted without them, so that the blend competes fairly."""
        shuffled = np.random.default_rng(0).permutation(len(self.valid_scores))
        # Folds hold like outcomes, or their intercepts would differ and spoil the order between folds.
        by_outcome = np.lexsort((shuffled, *(outcomes.truth for outcomes in reversed(self.outcomes.values()))))
        fold = by_outcome.argsort() % _FOLDS
        columns = {name: np.empty(len(fold)) for name in self.outputs.names}
        for own in (fold == number for number in range(_FOLDS)):
            for name, values in self._fit(~own)(self.valid_scores[own]).items():
                columns[name][own] = values
        return pl.LazyFrame(columns)

    def outputs_over_seeds(self) -> Outputs:
        """The outputs with a weight for each seed of each member in turn, as the saved blend holds them."""
        seeds = [len(model.seeds["test"]) if model in self.members else 0 for model in self.models]
        return Outputs(
            (task, replace(line, weights=[w / n for w, n in zip(line.weights, seeds, strict=True) for _ in range(n)]))
            for task, line in self.outputs.items()
        )
