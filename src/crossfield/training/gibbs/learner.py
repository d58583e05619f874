"""Runs the chain, and keeps its samples."""

import numpy as np
import psutil
import torch
from numpy.random import Generator

from crossfield.errors import require
from crossfield.kernels.gibbs import FACTS, SCORE
from crossfield.models.fm_bayes import LINEAR, BayesianFM
from crossfield.models.scorer import Scorer
from crossfield.schema import Array, Json
from crossfield.training.gibbs import design
from crossfield.training.gibbs.drift import QUICK, SLOW, Drift
from crossfield.training.gibbs.fields import Effects, Field, aligned
from crossfield.training.gibbs.likelihoods import Gaussian, Logistic
from crossfield.training.learner import Learner, Problem

_BYTES_FOR_AN_ID, _BYTES_FOR_A_ROW = 6, 120
_WARM_UP = 3  # sweeps before the priors move, since random vectors say nothing about them


class Gibbs(Learner):
    """A kept sample is the mean of a stretch of the chain. Vectors turn too slowly for that to blur them much, and it
    has far less noise than a single draw."""

    tasks = ("click", "rating")

    def __init__(
        self,
        model: BayesianFM,
        problem: Problem,
        *,
        sweeps: int,
        epochs: int,
        implicit: bool,
        drift: bool,
        crossed_fields: int,
        memory_gib: float,
    ) -> None:
        super().__init__(problem)
        require(min(sweeps, epochs, memory_gib) > 0, "model.solver: sweeps, epochs and memory_gib must be above 0.")
        require(crossed_fields >= 0, "model.solver.crossed_fields cannot be negative.")
        self.model, self.sweeps, self.epochs, self.width = model, sweeps, epochs, model.dim + 1
        train, rows = problem.train, self._choose_rows(memory_gib)
        drift = drift and "time" in train and model.layout.user is not None
        self.fields, sides = self._build_fields(rows, crossed_fields, drift)
        if implicit and len(sides) == 2:
            for own, other in (sides, sides[::-1]):
                own.effects.append(Effects(design.who_rated_what(own.matrix, other.matrix), self.width))

        targets = train[problem.target][rows]
        weights = train["weight"][rows] if "weight" in train else np.ones(len(rows), np.float32)
        self.likelihood: Gaussian | Logistic
        if problem.task == "rating":
            self.likelihood = Gaussian(targets, weights, [side.matrix for side in sides])
        else:
            self.likelihood, self.offset = Logistic(targets, weights), None

        self.sums, self.facts = aligned(len(rows), self.width), aligned(len(rows), FACTS)
        self.drifts: list[Drift] = []
        if drift:
            self.drifts = [Drift(sides[0].matrix, train["time"][rows], guess) for guess in (QUICK, SLOW)]
        self.kept = np.zeros((model.samples, model.layout.offsets[-1], self.width), np.float32)
        self.draws, self.loss = np.zeros(model.samples), np.zeros(1)

    def _choose_rows(self, memory_gib: float) -> Array:
        """As many as fit, by user and then by time."""
        train, user = self.problem.train, self.model.layout.user
        budget, rows = min(memory_gib * 2**30, psutil.virtual_memory().total / 2), np.arange(len(train))
        most = max(int(budget / (train.ids_per_row * _BYTES_FOR_AN_ID + 4 * self.width + _BYTES_FOR_A_ROW)), 1)
        if len(rows) > most:
            self.notes.append(
                f"trained on a random {most:,} of {len(rows):,} rows, which fit in {budget / 2**30:.3g} GiB "
                "(model.solver.memory_gib)"
            )
            rows = np.sort(np.random.default_rng(self.problem.seed).choice(rows, most, replace=False))
        if "time" in train:
            rows = rows[np.argsort(train["time"][rows], kind="stable")]
        return rows if user is None else rows[design.one_hot(train["ids"][rows, user]).rows]

    def _build_fields(self, rows: Array, crossed: int, drift: bool) -> tuple[list[Field], list[Field]]:
        """The fields that the rows are visited for, and the user and the item among them."""
        layout, batch = self.model.layout, self.problem.train.batch()
        rng, groups, fields = np.random.default_rng([self.problem.seed]), {}, []

        def add(number: int, width: int) -> Field:
            groups[number] = number if width > 1 else LINEAR
            fields.append(Field(number, design.of_field(batch, rows, number, layout), width, rng))
            return fields[-1]

        sides = [add(number, self.width) for number in (layout.user, layout.item) if number is not None]
        for side in sides:
            side.effects.append(Effects(design.popularity(side.matrix), self.width))
            if len(rows) < 1.5 * len(side.vectors):  # with a row for each user, any field would pass
                continue
            firsts = rows[side.matrix.rows[side.matrix.starts[:-1]]]
            examples = firsts[side.matrix.column_of_rows()]
            for number in range(layout.fields):
                if number not in groups and design.is_attribute(batch, rows, examples, number, layout):
                    groups[number] = side.number
                    side.effects.append(Effects(design.of_field(batch, firsts, number, layout), self.width, number))

        rest = [number for number in range(layout.fields) if number not in groups]
        derived = set(layout.history)
        wanted = sorted(
            set(rest) - derived, key=lambda number: (number in layout.numeric, -layout.sizes[number], number)
        )
        if len(wanted) > crossed:
            self.notes.append(f"{len(wanted) - crossed} fields enter only linearly (model.solver.crossed_fields)")
        if drift:  # which explains what history would, and keeps a blend sound when its history is stale
            rest = [number for number in rest if number not in derived]
        elif "time" not in self.problem.train:
            # An out-of-fold rate, beside a weight for the same key, gives the outcomes of the row's own fold away.
            rest = [number for number in rest if number not in derived or not layout.names[number].endswith("_rate")]
        for number in rest:
            add(number, self.width if number in wanted[:crossed] else 1)
        self.model.set_groups([groups.get(number, LINEAR) for number in range(layout.fields)])
        return fields, sides

    def train_epoch(self) -> float:
        if self.epoch >= self.epochs:  # the chain is long enough, and early stopping will see no change
            return float(self.loss[0])
        rng = np.random.default_rng([self.problem.seed, self.epoch, 1])
        self._rescore()
        slot = self._slot()
        for sweep in range(self.sweeps):
            self._sweep(rng, self.epoch * self.sweeps + sweep >= _WARM_UP)
            for field in self.fields:
                field.add_sample(self.kept[slot], self.model.layout.offsets)
            for drift in self.drifts:
                self.kept[slot, drift.matrix.ids, 0] += drift.forecast()
            self.draws[slot] += 1
        self.loss[0] = self.likelihood.loss(self.facts[:, SCORE])
        return float(self.loss[0])

    def _rescore(self) -> None:
        """From the state alone, which clears rounding and makes a resumed run exact."""
        self.sums[:], self.facts[:, SCORE] = 0, 0
        for field in self.fields:
            field.add_to(self.sums, self.facts)
        for drift in self.drifts:
            drift.add_to(self.facts)

    def _slot(self) -> int:
        """Where this epoch's draws are kept. The first stretches burn in, and later ones take their places."""
        stretch = -(-self.epochs * 4 // (5 * len(self.kept)))
        slot = self.epoch // stretch % len(self.kept)
        if self.epoch % stretch == 0:
            self.kept[slot], self.draws[slot] = 0, 0
        if self.epoch == 2 * stretch and len(self.kept) > 2:
            self.kept[0], self.draws[0] = 0, 0
        return slot

    def _sweep(self, rng: Generator, priors: bool) -> None:
        self.likelihood.draw(self.facts, rng)
        for field in self.fields:
            field.draw(self.sums, self.facts, rng)
            if priors:
                field.draw_prior(rng)
        for drift in self.drifts:
            drift.draw(self.facts, rng)

    def snapshot(self) -> Scorer:
        model, scale = self.model, self.likelihood.scale / self.draws.sum()
        model.bias.fill_(self.likelihood.bias)
        model.weights.numpy()[:, 0] = scale * self.kept[:, :, 0].sum(0)
        vectors = model.vectors.numpy().reshape(-1, model.samples, model.dim)
        for slot, draws in enumerate(self.draws):
            vectors[:, slot] = self.kept[slot, :, 1:] * float(scale / max(draws, 1)) ** 0.5
        return model

    def _state(self) -> list[Array]:
        parts = [self.likelihood.state, *(field.state for field in self.fields), *(each.state for each in self.drifts)]
        return [self.kept, self.draws, self.loss, *(array for part in parts for array in part)]

    def checkpoint(self) -> Json:
        return {"state": [torch.from_numpy(array) for array in self._state()]}

    def resume(self, checkpoint: Json) -> None:
        for array, saved in zip(self._state(), checkpoint["state"], strict=True):
            array[...] = saved.numpy()
