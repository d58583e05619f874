"""New users for a factorization: each is one ridge regression against the trained items."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch

from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.reading import cells
from crossfield.data.reading.table import require_columns
from crossfield.data.reading.targets import LABEL, RATING, TargetReader
from crossfield.errors import CrossfieldError, require
from crossfield.models.mf import MF
from crossfield.schema import FALLBACK, Array
from crossfield.serving.member import Member
from crossfield.serving.model import Model


def fold_in(model: Model, raw: pl.DataFrame) -> Model:
    encoder, catalogue, trained = model.encoder, model.catalogue, model.members[0].module
    if len(model.members) > 1 or not isinstance(trained, MF) or catalogue is None or encoder.fields[0].hashed:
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
    solved = np.stack([_solve(trained, ids[own, 1], targets[own]) for own in newcomers["_row"].to_list()])

    users = encoder.fields[0]
    grown = replace(
        encoder,
        fields=[replace(users, size=users.size + len(solved)), *encoder.fields[1:]],
        vocabularies=encoder.vocabularies | {user: pl.concat([encoder.vocabularies[user], newcomers[user]])},
    )
    member, state = Member.build(model.members[0].settings, grown.layout), trained.state_dict()
    for name, added in (("vectors", solved[:, :-1]), ("biases", solved[:, -1])):
        state[name] = torch.cat([state[name][: users.size], torch.from_numpy(added).float(), state[name][users.size :]])
    member.module.load_state_dict(state)
    return Model(model.name, grown, [member], model.outputs, _with_history(catalogue, rows, user, item))


def _solve(model: MF, items: Array, targets: Array) -> Array:
    """[vector, bias], under the penalty that training would have given this many ratings."""
    x = np.column_stack([model.vectors.numpy()[items], np.full(len(items), float(model.biased))])
    y = targets - float(model.mean) - model.biases.numpy()[items]
    on_vector, on_bias = model.ridge.numpy() @ [1, len(items)]
    penalty = np.diag([*[on_vector] * (x.shape[1] - 1), on_bias])
    return np.linalg.lstsq(x.T @ x + penalty, x.T @ y)[0]


def _with_history(catalogue: Catalogue, rows: pl.DataFrame, user: str, item: str) -> Catalogue:
    users = pl.concat([catalogue.users, rows.select(user)], how="diagonal").unique(
        user, keep="first", maintain_order=True
    )
    grown = Catalogue(users, catalogue.items, catalogue.seen)
    old_users, old_items = catalogue.seen.pairs(np.arange(catalogue.users.height))
    new_users, new_items = grown.find_users(rows[user]), grown.find_items(rows[item])
    grown.seen = Seen.from_pairs(np.append(old_users, new_users), np.append(old_items, new_items), users.height)
    return grown
