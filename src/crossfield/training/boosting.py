"""Fits trees with LightGBM. An epoch adds a few of them."""

from typing import Any

import lightgbm
import numpy as np
import psutil
import torch

from crossfield.errors import require
from crossfield.models.gbdt import GBDT
from crossfield.models.scorer import Scorer
from crossfield.schema import Array, Json
from crossfield.training.learner import Learner, Problem, Rows

_OBJECTIVES = {
    "click": {"objective": "binary", "metric": "binary_logloss"},
    "rating": {"objective": "l2", "metric": "l2"},
}
_WITH_HISTORY_AND_WITHOUT = {
    "min_data_in_leaf": (50, 20),
    "feature_fraction_bynode": (0.4, 0.7),
    "cat_smooth": (50, 10),
    "cat_l2": (50, 10),
    "min_data_per_group": (200, 20),
    "max_cat_threshold": (16, 64),
}
_BYTES_FOR_A_CELL, _BYTES_FOR_A_ROW = 8, 64  # our matrix and LightGBM's bins; its gradients and scores


class Boosting(Learner):
    tasks = ("click", "rating")

    def __init__(self, model: GBDT, problem: Problem, *, trees: int, memory_gib: float, params: dict[str, Any]) -> None:
        super().__init__(problem)
        require(trees > 0 and memory_gib > 0, "model.solver: trees and memory_gib must be above 0.")
        self.model, self.trees = model, trees
        self.params: Json = {"verbosity": -1, "deterministic": True, "force_col_wise": True, "seed": problem.seed}
        self.params |= _OBJECTIVES[problem.task] | {"num_threads": torch.get_num_threads()}
        for name, (with_history, without) in _WITH_HISTORY_AND_WITHOUT.items():
            self.params[name] = with_history if model.layout.history else without
        self.params |= {name: value for name, value in params.items() if value is not None}
        self.constant_loss = max(float(problem.train[problem.target].var(dtype=float)), 1)
        model.choose_codes(problem.counts)
        self.data = self._dataset(self._rows_that_fit(memory_gib))
        self.training = False  # whether the model's booster is bound to the data
        self.valid_sums, self.valid_trees = np.zeros(1), 0

    def _rows_that_fit(self, memory_gib: float) -> Array:
        budget, rows = min(memory_gib * 2**30, psutil.virtual_memory().total / 2), len(self.problem.train)
        most = max(int(budget / (self.model.columns * _BYTES_FOR_A_CELL + _BYTES_FOR_A_ROW)), 1)
        if rows <= most:
            return np.arange(rows)
        self.notes.append(
            f"trained on a random {most:,} of {rows:,} rows, which fit in {budget / 2**30:.3g} GiB "
            "(model.solver.memory_gib)"
        )
        return np.sort(np.random.default_rng(self.problem.seed).choice(rows, most, replace=False))

    def _dataset(self, rows: Array) -> lightgbm.Dataset:
        train, x, start = self.problem.train, np.empty((len(rows), self.model.columns), np.float32), 0
        for block in train.blocks():
            low, high = np.searchsorted(rows, [start, start + len(block)])
            x[low:high] = self.model.matrix(block[rows[low:high] - start])
            start += len(block)
        weight = train["weight"][rows] if "weight" in train else None
        categorical = list(range(len(self.model.categorical)))
        return lightgbm.Dataset(x, train[self.problem.target][rows], weight=weight, categorical_feature=categorical)

    def train_epoch(self) -> float:
        seeds = np.random.default_rng([self.problem.seed, self.epoch]).integers(2**31, size=2).tolist()
        draws = dict(zip(("feature_fraction_seed", "extra_seed"), seeds, strict=True))
        booster = self.model.booster
        if booster is None or not self.training:
            options: Json = {"init_model": booster, "keep_training_booster": True}
            booster = lightgbm.train(self.params | draws, self.data, self.trees, **options)
            self.model.booster, self.training = booster, True
        else:
            booster.reset_parameter(draws)
            for _ in range(self.trees):
                booster.update()
        return float(booster.eval_train()[0][2])

    def snapshot(self) -> Scorer:
        return self.model

    def validation_scores(self, snapshot: Scorer, valid: Rows) -> Array:
        """Adds just the new trees."""
        assert self.model.booster is not None
        added = np.concatenate([self.model.sum_of_trees(block, self.valid_trees) for block in valid.blocks()])
        self.valid_sums, self.valid_trees = self.valid_sums + added, self.model.booster.current_iteration()
        return self.valid_sums.astype(np.float32)

    def checkpoint(self) -> Json:
        return self.model.state_dict()

    def resume(self, checkpoint: Json) -> None:
        self.model.load_state_dict(checkpoint)
