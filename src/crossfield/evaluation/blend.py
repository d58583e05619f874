"""A blend of trained models, fitted on validation rows."""

import numpy as np
import polars as pl

from crossfield.evaluation.calibration import Line, Outputs, fit_line
from crossfield.experiment.record import RunFolder
from crossfield.schema import Array

_FOLDS = 5


class Blend:
    """One weight for each model, shared by its seeds."""

    def __init__(self, models: list[list[RunFolder]], valid: pl.DataFrame, rating_range: list[float] | None) -> None:
        self.models, self.valid, self.rating_range = models, valid, rating_range
        self.rates = np.array(["rmse" in runs[0].record.metrics["valid"] for runs in models])
        self.valid_scores = self.scores("valid")
        self.outputs = self._fit(np.ones(valid.height, bool))

    def scores(self, part: str) -> Array:
        columns = (
            [run.rows(part).select("score").collect().to_series().to_numpy() for run in runs] for runs in self.models
        )
        return np.stack([np.mean(seeds, axis=0) for seeds in columns], axis=1)

    def _fit(self, rows: Array) -> Outputs:
        scores, click, rating = self.valid_scores[rows], None, None
        if "label" in self.valid.columns:
            click = fit_line(scores, self.valid["label"].to_numpy()[rows], logistic=True)
        if self.rates.any():
            rating = fit_line(scores * self.rates, self.valid["rating"].to_numpy()[rows], logistic=False)
        return Outputs(click, rating, self.rating_range if rating else None)

    def held_out_valid(self) -> pl.DataFrame:
        """Predictions for validation rows from weights fitted without them, so that the blend competes fairly."""
        fold = np.random.default_rng(0).permutation(self.valid.height) % _FOLDS
        columns = {name: np.empty(len(fold)) for name in self.outputs.names}
        for own in (fold == number for number in range(_FOLDS)):
            for name, values in self._fit(~own)(self.valid_scores[own]).items():
                columns[name][own] = values
        return pl.DataFrame(columns)

    def members(self) -> tuple[list[RunFolder], Outputs]:
        """The runs that have any weight, and the outputs over just those."""
        lines = [line for line in (self.outputs.click, self.outputs.rating) if line]
        used = [n for n in range(len(self.models)) if any(line.weights[n] for line in lines)] or [0]

        def over_runs(line: Line | None) -> Line | None:
            weights = [line.weights[n] / len(self.models[n]) for n in used for _ in self.models[n]] if line else []
            return Line(weights, line.intercept) if line else None

        outputs = Outputs(over_runs(self.outputs.click), over_runs(self.outputs.rating), self.outputs.rating_range)
        return [run for n in used for run in self.models[n]], outputs
