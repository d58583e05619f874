"""What the training rows tell of a log's users: whether they come back to items, and what a passed-over item means."""

import numpy as np
import polars as pl

from crossfield.data.dataset import Part
from crossfield.schema import Array, Json
from crossfield.settings.data import Data

_ROWS = 1_000_000
_OFTEN, _BEYOND_CHANCE, _MOSTLY = 0.1, 0.05, 0.5  # shares of the positive rows
_MOST_UNLIKED = 0.4


def habits(train: Part, data: Data) -> Json:
    """`repeats` says whether a user's seen items may be offered again, and `repeat_share` is the evidence."""
    rows = np.flatnonzero(train["user"] % (len(train) // _ROWS + 1) == 0)[: 2 * _ROWS]
    user, item, time = train["user"][rows], train["item"][rows], train["time"][rows] if "time" in train else rows
    liked = train["label"][rows] == 1 if "label" in train else np.ones(len(rows), bool)
    share, by_chance = (
        _repeat_share(user, own, time, liked) for own in (item, np.random.default_rng(0).permutation(item))
    )
    # Where most rows repeat, even by chance, leaving out seen items would leave little to offer.
    found = share >= _MOSTLY or share >= max(_OFTEN, by_chance + _BEYOND_CHANCE)
    # A low rating is still of a film that its user chose. One of a hundred ignored ads says next to nothing.
    rate = train.mean("label") if "label" in train else 1.0
    unliked = min(rate / max(1 - rate, 1e-9), _MOST_UNLIKED)
    return {"repeats": found if data.repeats is None else data.repeats, "repeat_share": share, "unliked": unliked}


def _repeat_share(user: Array, item: Array, time: Array, liked: Array) -> float:
    """The share of the liked rows whose user had their item at an earlier moment."""
    rows = pl.DataFrame({"user": user, "item": item, "time": time})
    again = rows.select(pl.col("time") > pl.col("time").min().over("user", "item")).to_series().to_numpy()
    return float(again[liked].sum() / max(liked.sum(), 1))


def repeats_as_text(found: Json) -> str:
    what = "may offer an item again" if found["repeats"] else "leave out a user's seen items"
    share = f"{found['repeat_share']:.0%} of the positive rows return to an item that their user had before"
    return f"Repeats: {share}. Recommendations {what}; data.repeats overrules that."
