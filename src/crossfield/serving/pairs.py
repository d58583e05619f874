"""Top items where each user has candidates of their own."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import polars as pl

from crossfield.data.features.formulas import derive
from crossfield.data.reading import cells
from crossfield.data.reading.lookup import Lookup
from crossfield.data.reading.sources import CHUNK_ROWS
from crossfield.data.reading.times import TIME
from crossfield.errors import require
from crossfield.serving.predictor import Predictor, report_unseen
from crossfield.serving.top_k import LeftOut, excluded, ranking_scores


def best_pairs(
    model: Predictor,
    offered: pl.DataFrame,
    users: pl.DataFrame,
    items: pl.DataFrame,
    exclusions: Sequence[LeftOut],
    k: int,
) -> pl.DataFrame:
    """Scores just the `offered` pairs. A column that they lack comes from their user's or their item's row."""
    encoder, user, item = model.encoder, users.columns[0], items.columns[0]
    places = _places(offered, users[user], items[item], exclusions)
    brought = [*offered.columns, *([TIME] if encoder.roles.time in offered.columns else [])]
    unseen, pieces = Counter[str](), []
    for some in list(places.iter_slices(CHUNK_ROWS)) or [places]:
        rows = offered[some["row"]].with_columns(
            *users[some["user"]].drop(brought, strict=False), *items[some["item"]].drop(brought, strict=False)
        )
        rows = cells.numbered(rows, "candidate", 1).with_columns((some["row"] + 1).alias(cells.LINE))
        pieces.append(model.scores(encoder.encode(derive(rows, encoder.formulas), unseen)))
    if unseen.total():
        report_unseen(unseen)
    scores = np.concatenate(pieces)
    order = ranking_scores(model, dict(zip(model.members, scores.T, strict=True)))
    best = places.with_row_index("pair").with_columns(score=order).sort("user", -pl.col("score"), "row")
    best = best.with_columns(rank=pl.int_range(1, pl.len() + 1).over("user")).filter(pl.col("rank") <= k)
    names = {user: users[user].gather(best["user"]), "rank": best["rank"], item: items[item].gather(best["item"])}
    return pl.DataFrame(names | model.outputs(scores[best["pair"].to_numpy()]))


def _places(offered: pl.DataFrame, users: pl.Series, items: pl.Series, exclusions: Sequence[LeftOut]) -> pl.DataFrame:
    """The `row`, `user` and `item` positions of the pairs to score. A user may be asked for more than once."""
    find_users = Lookup(offered[users.name].fill_null("").unique())
    asked = pl.DataFrame({"code": find_users(users)}).with_row_index("user")
    codes = {"code": find_users(offered[users.name]), "item": Lookup(items.fill_null(""))(offered[items.name])}
    places = pl.DataFrame(codes).with_row_index("row").unique(["code", "item"], keep="first").join(asked, on="code")
    require(places.height, f"The candidates have a column '{users.name}', and none is for the users asked for.")
    seen = dict(zip(("user", "item"), excluded(exclusions, np.arange(len(users))), strict=True))
    places = places.select(pl.col("row", "user", "item").cast(pl.Int64))
    return places.join(pl.DataFrame(seen).cast(pl.Int64), on=["user", "item"], how="anti").sort("row", "user")
