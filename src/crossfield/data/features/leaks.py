"""Finds the columns that all but decide the outcome, as those do that are known only after it."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.schema import Array

_LEAK_AUC = 0.97
_ROWS_FOR_AUC = 30  # of each class
_RARE = 5  # values on fewer rows are pooled, which catches a time or an amount that only clicks have
_LIST_VALUES = 5


class LeakCheck:
    """Scores each half of a sample by what a column says in the other half."""

    def __init__(self, sample: pl.DataFrame, weights: Array) -> None:
        """`weights` say how many rows of the log each row stands for."""
        self.weights = weights / weights.min()
        self.half = np.random.default_rng(0).integers(2, size=sample.height)
        outcomes = [sample[LABEL].to_numpy() == 1] if LABEL in sample.columns else []
        if RATING in sample.columns:
            rating = sample[RATING].to_numpy()
            cuts = np.unique(np.quantile(rating, np.arange(1, 10) / 10, method="lower"))
            outcomes += [rating > cut for cut in cuts] + [rating > rating.min(), rating == rating.max()]
        distinct = {outcome.tobytes(): outcome for outcome in outcomes if outcome.any() and not outcome.all()}
        self.outcomes = list(distinct.values())

    def finds(self, column: pl.Series, numbers: pl.Series | None, separator: str | None) -> bool:
        """Whether the column gives an outcome away as text, as these numbers, or as lists with this separator."""
        views = self._views(column, numbers, separator)
        return any(self._decides(levels, outcome) for levels in views for outcome in self.outcomes)

    def _views(self, column: pl.Series, numbers: pl.Series | None, separator: str | None) -> Iterator[Array]:
        """The ways in which a model could use the column, each as small whole numbers."""
        codes = column.fill_null("").rank("dense").to_numpy()
        common = np.bincount(codes) >= _RARE
        yield (common.cumsum() * common)[codes]
        if numbers is not None:
            place = numbers.rank("min") / len(numbers)
            for bins in (30, min(len(numbers) // 20, 1000)):
                yield (place * bins + 1).fill_null(0).cast(pl.Int64).to_numpy()
        if separator:
            lists = column.to_frame().select(value=cells.tokens(pl.first(), separator))
            lean = pl.col("outcome").sum().abs() / pl.len().sqrt()
            for outcome in self.outcomes:
                values = lists.with_columns(outcome=outcome - outcome.mean()).explode("value").group_by("value")
                for value in values.agg(lean).top_k(_LIST_VALUES, by=["outcome", "value"])["value"]:
                    yield lists["value"].list.contains(value).cast(pl.Int64).to_numpy()

    def _decides(self, levels: Array, outcome: Array) -> bool:
        counts = np.bincount(4 * levels + 2 * self.half + outcome, self.weights, 4 * (levels.max() + 1))
        misses, hits = counts[0::2], counts[1::2]  # of each level in each half
        other = np.arange(len(hits)) ^ 1
        scores = (hits[other] + hits.sum() / counts.sum()) / (hits[other] + misses[other] + 1)
        _, rank = np.unique(scores, return_inverse=True)
        hits, misses = np.bincount(rank, hits), np.bincount(rank, misses)  # from the lowest score up
        auc = hits @ (misses.cumsum() - misses / 2) / (hits.sum() * misses.sum())
        if auc >= _LEAK_AUC and min(outcome.sum(), (~outcome).sum()) >= _ROWS_FOR_AUC:
            return True
        return _has_cliff(hits[::-1], misses[::-1]) or _has_cliff(misses, hits)


def _has_cliff(right: Array, wrong: Array) -> bool:
    """Whether the leading rows are all but certain of a class, and those that follow them far from it.

    An honestly strong feature is sure of its extremes too, but it gets there by degrees.
    """
    right, wrong = right.cumsum(), wrong.cumsum()
    rows = right + wrong
    end = np.minimum(np.searchsorted(rows, rows + np.maximum(rows, 100)), len(rows) - 1)
    odds = (right + 0.5) / (wrong + 0.5)
    next_odds = (right[end] - right + 0.5) / (wrong[end] - wrong + 0.5)
    # Any rows are fairly sure of a common class, so the commoner it is, the further they must beat its odds.
    base_odds = right[-1] / wrong[-1]
    certain = (odds >= max(19, 50 * base_odds, 50 * base_odds**2)) & (right >= 0.02 * right[-1])
    return bool((certain & (next_odds <= 4) & (odds >= 200 * next_odds)).any())
