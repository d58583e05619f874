"""Which items, of the whole catalogue, does this user want next?

A held-out row's `rank` is its item's place in its user's list, or infinite if the list lacks it. Its `wanted_within` is
the lists' length, or 0 if the row is not one to find. So these figures come from rows, and resample as others do.
"""

import math
from collections.abc import Callable

import numpy as np

from crossfield.schema import Array
from crossfield.tasks.base import Task
from crossfield.tasks.metrics import Metric, Outcomes, Resamples, ratio


def _mean_over_users(
    name: str, title: str, meaning: str, gain: Callable[[Array], Array], most: Callable[[Array, int], Array]
) -> Metric:
    """A user's figure is the `gain` of their ranks over the `most` that their count of wanted items and k allow."""

    def terms(outcomes: Outcomes, ranks: Array) -> tuple[Array, Array]:
        """Each row's part in its user's figure, and in counting its user once."""
        assert outcomes.user is not None
        wanted, found = outcomes.truth > 0, np.zeros((2, len(ranks)))
        _, user, counts = np.unique(outcomes.user[wanted], return_inverse=True, return_counts=True)
        found[:, wanted] = gain(ranks[wanted]) / most(counts, outcomes.truth.max(initial=1))[user], 1 / counts[user]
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


def ideal_gain(wanted: Array, k: int) -> Array:
    """The gain of the best list of k, for each count of wanted items."""
    return np.append(0, discount(np.arange(1, min(k, wanted.max(initial=0)) + 1)).cumsum())[np.minimum(wanted, k)]


NDCG = _mean_over_users(
    "ndcg",
    "NDCG",
    "how high a user's wanted items stand in their top k, where 1 is a perfect list",
    discount,
    ideal_gain,
)
RECALL = _mean_over_users(
    "recall",
    "recall",
    "the share of a user's wanted items that reach their top k",
    np.isfinite,
    lambda wanted, _: wanted,
)


class Ranking(Task):
    name, truth, prediction = "ranking", "wanted_within", "rank"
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
