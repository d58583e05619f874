"""New users for a factorization: each is one ridge regression against the trained items."""

from dataclasses import replace
from typing import TypeVar

import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.table import require_columns
from crossfield.data.reading.targets import LABEL, RATING, TargetReader
from crossfield.errors import CrossfieldError, require
from crossfield.schema import FALLBACK
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor

P = TypeVar("P", bound=Predictor)


def fold_in(model: P, raw: pl.DataFrame) -> P:
    encoder, catalogue, trained = model.encoder, model.catalogue, model.members[0]
    if len(model.members) > 1 or catalogue is None or encoder.fields[0].hashed:
        raise CrossfieldError("Only a matrix factorization whose users are not hashed can fold in new users.")
    user, item, target = (
        str(encoder.roles.user),
        str(encoder.roles.item),
        str(encoder.roles.rating or encoder.roles.label),
    )
    require_columns(raw, {target: "what the new users thought"})
    require(raw.height, "There are no ratings to fold in.")
    rows = TargetReader(encoder.roles, encoder.decimal)(encoder.clean(raw, also=(target,)))
    rows = rows.with_columns(pl.col(user).fill_null(""))
    ids = encoder.encode(rows).ids
    if (ids[:, 0] != FALLBACK).any():
        cells.refuse(rows, pl.Series(ids[:, 0] != FALLBACK), user, "is a user that the model knows already")
    require((ids[:, 1] != encoder.layout.offsets[1] + FALLBACK).any(), "The model knows none of the rated items.")

    newcomers = rows.with_row_index("_row").group_by(user, maintain_order=True).agg("_row")
    targets = rows[RATING if encoder.roles.rating else LABEL].to_numpy()
    own_rows = newcomers["_row"].to_list()
    state = trained.scorer.with_new_users([ids[own, 1] for own in own_rows], [targets[own] for own in own_rows])

    users = encoder.fields[0]
    grown = replace(
        encoder,
        fields=[replace(users, size=users.size + newcomers.height), *encoder.fields[1:]],
        vocabularies=encoder.vocabularies | {user: pl.concat([encoder.vocabularies[user], newcomers[user]])},
    )
    member = Member.of_class(type(trained.scorer), trained.settings, grown.layout)
    member.scorer.load_state_dict(state)
    # The items' ids have moved, so the fingerprints of the training rows no longer hold.
    return replace(
        model, encoder=grown, members=[member], catalogue=catalogue.with_seen(rows.select(user, item)), trained=None
    )
