"""Which items, of the whole catalogue, does this user want next?

A held-out row's `rank` is its item's place in its user's list, or infinite if the list lacks it. Its `ideal_rank` is
the same for a perfect list, or 0 if the row is not one to find. So the figures need no k, and resample as others do.
"""

import math
from collections.abc import Callable

import numpy as np

from crossfield.schema import Array
from crossfield.tasks.base import Task
from crossfield.tasks.metrics import Metric, Outcomes, Resamples, ratio

Gains = Callable[[Array], Array]  # of ranks


def _mean_over_users(name: str, title: str, meaning: str, gain: Gains, most: Gains) -> Metric:
    """A user's figure is the `gain` of their ranks over the `most` of their ideal ranks. Every user counts the same."""

    def terms(outcomes: Outcomes, ranks: Array) -> tuple[Array, Array]:
        """Each row's part in its user's figure, and in counting its user once."""
        assert outcomes.user is not None
        wanted, found = outcomes.truth > 0, np.zeros((2, len(ranks)))
        user = np.unique(outcomes.user[wanted], return_inverse=True)[1]
        # Within a slice of the rows, a user's ideal ranks may all lie past the list's end.
        best = np.maximum(np.bincount(user, most(outcomes.truth[wanted])), 1)
        found[:, wanted] = gain(ranks[wanted]) / best[user], 1 / np.bincount(user)[user]
        return found[0], found[1]

    def measure(outcomes: Outcomes, ranks: Array) -> float:
        if outcomes.user is None:
            return math.nan
        return float(ratio(*(own.sum() for own in terms(outcomes, ranks))))

    def resample(outcomes: Outcomes, ranks: Array, resamples: Resamples) -> Array:
        return ratio(*map(resamples.total, terms(outcomes, ranks)))

    return Metric(name, title, meaning, True, measure, resample)


def discount(ranks: Array) -> Array:
    return 1 / np.log2(ranks.astype(float) + 1)


NDCG = _mean_over_users(
    "ndcg", "NDCG", "how high a user's wanted items stand in their top k, where 1 is a perfect list", discount, discount
)
RECALL = _mean_over_users(
    "recall", "recall", "the share of a user's wanted items that reach their top k", np.isfinite, np.ones_like
)


class Ranking(Task):
    name, truth, prediction = "ranking", "ideal_rank", "rank"
    setting = "users and items: data.user and data.item"
    metrics, loss = (NDCG, RECALL), RECALL

    @property
    def output(self) -> str:
        return "ranking_score"

    @property
    def roles(self) -> set[str]:
        return {"user", "item"}

    def evidence(self, outcomes: Outcomes) -> dict[str, Array]:
        return {"wanted items": outcomes.truth > 0}


RANKING = Ranking()
