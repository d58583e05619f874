"""Weights from item to item in closed form: `B = (G + diag(penalties))^-1 C`.

G and C sum over pairs of one user's events. The inverse is exact among the most used items. For a rarer item, whose
penalty outweighs its few pairs, G counts as diagonal. So memory does not grow with the square of the catalogue.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossfield.data.interactions import Interactions
from crossfield.errors import CrossfieldError, UnmetNeedError, require
from crossfield.kernels.interactions import grouped, strongest_pairs, sum_pairs
from crossfield.kernels.threads import in_threads
from crossfield.models.item_weights import ItemWeights
from crossfield.schema import Array, Json, spans
from crossfield.training.learner import Learner, Problem

_FEWEST_SOLVED, _MOST_SOLVED, _WELL_USED = 2000, 5000, 10
_MOST_PER_USER = 1000  # items; a user's pairs grow with the square
_TARGETS_AT_ONCE, _ROWS_PER_TASK = 2048, 128
_UNEXPLAINED = 0.5  # about how much of a rare item's pull the user's other items do not account for


class _Pairs:
    """Sums over pairs of one user's events, with the items numbered from the most used down."""

    def __init__(self, log: Interactions, user_power: float) -> None:
        counts = np.bincount(log.items, minlength=log.catalogue)
        self.codes = np.argsort(-counts, kind="stable")
        self.counts, self.items = counts[self.codes], self.codes.argsort().astype(np.int32)[log.items]
        user, starts = log.users, np.append(0, self.counts.cumsum())
        weights = log.counts[user] ** -float(user_power)
        self.strengths = (log.strengths * np.sqrt(weights / weights.mean())).astype(np.float32)
        self.squares = np.bincount(self.items, self.strengths**2, log.catalogue)
        events = grouped(self.items, starts)
        self.uses = starts, events, log.starts[user[events]], log.starts[user[events] + 1]

    def dense(self, first: int, end: int, columns: int, by_gap: Array) -> Tensor:
        out = np.zeros((end - first, columns), np.float32)

        def fill(row: int) -> None:
            sum_pairs(first + row, self.uses, self.items, self.strengths, by_gap, out[row : row + _ROWS_PER_TASK])

        in_threads(fill, range(0, len(out), _ROWS_PER_TASK))
        return torch.from_numpy(out)

    def strongest(self, first: int, count: int, by_gap: Array) -> tuple[Array, Array]:
        """The columns and values of the largest sums in each row from `first` on."""
        shape = len(self.codes) - first, count
        columns, values, step = np.zeros(shape, np.int32), np.zeros(shape, np.float32), shape[0] // 64 + 1

        def fill(row: int) -> None:
            own = columns[row : row + step], values[row : row + step]
            strongest_pairs(first + row, self.uses, self.items, self.strengths, by_gap, *own)

        in_threads(fill, range(0, shape[0], step))
        return columns, values


class ItemRidge(Learner):
    """A user with n events has the weight `n^-user_power`.

    An item with g on G's diagonal has the penalty `prior + l2 * sqrt(g)`.
    """

    tasks = ("ranking",)
    most_epochs = 1
    zero_diagonal = False

    def __init__(
        self,
        model: ItemWeights,
        problem: Problem,
        *,
        prior: float,
        l2: float,
        user_power: float,
        solved_items: int | None,
        neighbours: int,
    ) -> None:
        super().__init__(problem)
        assert problem.interactions is not None
        require(prior > 0 <= l2, "model.solver.prior must be above 0, and l2 not below it.")
        require(min(neighbours, 1 if solved_items is None else solved_items) > 0, "model.solver: a size is below 1.")
        if model.half_life and not problem.interactions.timed:
            raise UnmetNeedError("A model with a half-life needs a time column: data.time.")
        self.model, self.log = model, problem.interactions
        self.prior, self.l2, self.user_power = prior, l2, user_power
        self.solved_items, self.neighbours = solved_items, neighbours

    def events(self) -> Interactions:
        raise NotImplementedError

    def gap_weights(self) -> tuple[Array, Array]:
        """What a pair adds to G and to C, by the events from its source to its target, from -reach to reach."""
        raise NotImplementedError

    def train_epoch(self) -> None:
        pairs = _Pairs(self.events(), self.user_power)
        in_gram, in_cross = (weights.astype(np.float32) for weights in self.gap_weights())
        usual = np.clip(np.count_nonzero(pairs.counts >= _WELL_USED), _FEWEST_SOLVED, _MOST_SOLVED)
        solved = min(self.solved_items or int(usual), len(pairs.codes))
        penalties = self.prior + self.l2 * np.sqrt(pairs.squares)

        inverse = pairs.dense(0, solved, solved, in_gram)
        inverse.diagonal().add_(torch.from_numpy(penalties[:solved]))
        inverse, failed = torch.linalg.cholesky_ex(inverse)
        if failed:
            raise CrossfieldError("The penalties are too small to solve with; raise model.solver.prior.")
        inverse = torch.cholesky_inverse(inverse)
        head = self._solved_rows(pairs, inverse, in_cross)

        columns, values = pairs.strongest(solved, self.neighbours // 4 + 1, in_cross)
        values *= (_UNEXPLAINED / (pairs.squares + penalties))[solved:, None]
        if self.zero_diagonal:
            values[columns == np.arange(solved, len(pairs.codes))[:, None]] = 0
        self._store([head, (columns, values)], pairs.codes)

    def _solved_rows(self, pairs: _Pairs, inverse: Tensor, in_cross: Array) -> tuple[Array, Array]:
        """The columns and values of the largest weights in each row of `inverse @ C`."""
        solved, items = len(inverse), len(pairs.codes)
        columns, values = torch.empty(solved, 0, dtype=torch.int32), torch.empty(solved, 0)
        for first in [*range(0, solved, _TARGETS_AT_ONCE), *range(solved, items, _TARGETS_AT_ONCE)]:
            end = min(first + _TARGETS_AT_ONCE, solved if first < solved else items)
            if self.zero_diagonal and first < solved:  # with C = G, the constraint leaves no product to take
                weights = -inverse[:, first:end] / inverse.diagonal()[first:end]
                weights[first:end].diagonal().zero_()
            else:
                weights = inverse @ pairs.dense(first, end, solved, in_cross[::-1].copy()).T
            values = torch.cat([values, weights], 1)
            columns = torch.cat([columns, torch.arange(first, end, dtype=torch.int32).expand(solved, -1)], 1)
            kept = values.abs().topk(min(self.neighbours, values.shape[1]), sorted=False).indices
            columns, values = columns.gather(1, kept), values.gather(1, kept)
        return columns.numpy(), values.numpy()

    def _store(self, blocks: list[tuple[Array, Array]], codes: Array) -> None:
        """From rows in order of use to a CSR matrix in the catalogue's order."""
        counts = np.concatenate([np.count_nonzero(values, axis=1) for _, values in blocks])
        columns, values = (np.concatenate([block[n][block[1] != 0] for block in blocks]) for n in (0, 1))
        row = codes.argsort()
        order = spans((counts.cumsum() - counts)[row], counts[row])
        matrix = np.append(0, counts[row].cumsum()), codes.astype(np.int32)[columns[order]], values[order]
        self.model.rows, self.model.columns, self.model.values = map(torch.from_numpy, matrix)

    def snapshot(self) -> ItemWeights:
        return self.model

    def checkpoint(self) -> Json:
        return {}

    def resume(self, checkpoint: Json) -> None:
        pass  # the one epoch is done, and the loop has its weights


class EASE(ItemRidge):
    """Each item from the user's other items (Steck, WWW 2019): `G = C = X^T X`, and B has a zero diagonal."""

    about = " by EASE"
    zero_diagonal = True

    def events(self) -> Interactions:
        return self.log.distinct().latest(_MOST_PER_USER)

    def gap_weights(self) -> tuple[Array, Array]:
        return np.ones(2 * _MOST_PER_USER + 1), np.ones(2 * _MOST_PER_USER + 1)


class NextItems(ItemRidge):
    """At each point of a user's events, the coming items from the past ones.

    Past events halve in weight with every `past` events, and coming ones with every `future`. A pair in the reverse
    order counts `backward` times as much, since the order of nearby events is partly chance.
    """

    about = ", fitted to predict a user's next items"
    needs = ("time",)

    def __init__(
        self, model: ItemWeights, problem: Problem, *, past: float, future: float, backward: float, **ridge: Any
    ) -> None:
        super().__init__(model, problem, **ridge)
        require(min(past, future) > 0 <= backward, "model.solver: past and future must be above 0.")
        self.past, self.future, self.backward = past, future, backward

    def events(self) -> Interactions:
        return self.log

    def gap_weights(self) -> tuple[Array, Array]:
        reach = min(int(10 * max(self.past, self.future)) + 1, _MOST_PER_USER)
        past, future = (0.5 ** (np.arange(reach + 1) / half_life) for half_life in (self.past, self.future))
        ahead = np.convolve(past, future)[:reach]  # over the points between a source and its target
        ahead /= ahead.max()
        return np.concatenate([past[:0:-1], past]), np.concatenate([self.backward * ahead[::-1], [0], ahead])
