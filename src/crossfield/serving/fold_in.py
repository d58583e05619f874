"""New users. A ranking model needs only their events; a factorization solves one ridge regression for each."""

from dataclasses import replace
from typing import TypeVar

import polars as pl

from crossfield.data.reading import cells
from crossfield.data.reading.table import require_columns
from crossfield.data.reading.targets import LABEL, RATING, TargetReader
from crossfield.errors import CrossfieldError, require
from crossfield.models.mf import MF
from crossfield.schema import FALLBACK
from crossfield.serving.history import event_rows, with_events
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import ranks_by_events

P = TypeVar("P", bound=Predictor)


def fold_in(model: P, raw: pl.DataFrame) -> P:
    if not (model.ranker or ranks_by_events(model)):
        return _with_solved_users(model, raw)
    require(raw.height, "There are no events to fold in.")
    roles = model.encoder.roles
    rows = model.encoder.first_fields(2).clean(raw, also=tuple(roles.columns.values()))
    events = event_rows(model, TargetReader(roles, model.encoder.decimal)(rows))
    rated = (roles.rating or roles.label) in rows.columns
    if rated and len(model.members) == 1 and isinstance(model.members[0].scorer, MF):
        model = _with_solved_users(model, raw)
    return with_events(model, events)


def _with_solved_users(model: P, raw: pl.DataFrame) -> P:
    encoder, catalogue, trained = model.encoder, model.catalogue, model.members[0]
    if len(model.members) > 1 or not encoder.roles.has_outcome or catalogue is None or encoder.fields[0].hashed:
        raise CrossfieldError(
            "To fold in users, a model must rank by events, or be a factorization whose users are not hashed."
        )
    user, item = str(encoder.roles.user), str(encoder.roles.item)
    target = str(encoder.roles.rating or encoder.roles.label)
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
    catalogue = catalogue.with_rows(pl.DataFrame({"user": rows[user], "item": rows[item]}))
    return replace(model, encoder=grown, members=[member], catalogue=catalogue, trained=None)
