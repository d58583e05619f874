"""How well a saved model recommends, on labelled rows."""

import numpy as np
import polars as pl

from crossfield.data.catalogue import Catalogue
from crossfield.errors import require
from crossfield.serving.labelled import HARMLESS_SHARE, LATER_EVENTS, LabelledRows
from crossfield.serving.rankers import log_of, ranks_by_events
from crossfield.serving.ranking import HeldOut, Whom
from crossfield.serving.sides import pair_columns_read
from crossfield.settings.run import Evaluation
from crossfield.tasks.known import at_k
from crossfield.tasks.ranking import RANKING

_FEWEST_USERS = 100  # a figure of fewer would be noise


def why_no_lists(scored: LabelledRows, options: Evaluation) -> str | None:
    """Why these rows can give no top-k figures for the model, which has a catalogue."""
    model = scored.model.ranker or scored.model
    assert model.catalogue is not None
    if scored.model.facts.get(LATER_EVENTS) and (not ranks_by_events(model) or _is_in_history(scored)):
        return "a ranking would see the whole history, which may hold these rows' outcomes"
    if columns := pair_columns_read(model):
        return f"{', '.join(columns)} would be needed for every user and item; see data.derive"
    if RANKING not in model.outputs and options.ranking_pairs < _FEWEST_USERS * model.catalogue.items.height:
        return f"evaluation.ranking_pairs allows fewer than {_FEWEST_USERS} users with this many items"
    return None


def _is_in_history(scored: LabelledRows) -> bool:
    catalogue = (scored.model.ranker or scored.model).catalogue
    assert catalogue is not None
    log = log_of(catalogue)
    if not log.timed and catalogue.repeats:  # nothing can tell
        return False
    if log.timed and "time" not in scored.rows:
        return True
    events = catalogue.interactions_of(_in_mean_weights(scored, catalogue))  # few of the rows, if clicks are rare
    return log.holds(events).sum() > HARMLESS_SHARE * len(events.items)


def _in_mean_weights(scored: LabelledRows, catalogue: Catalogue) -> pl.DataFrame:
    return scored.rows.with_columns(pl.selectors.by_name("weight", require_all=False) / catalogue.strength.mean_weight)


def with_ranks(scored: LabelledRows, options: Evaluation) -> tuple[pl.DataFrame, dict[str, float]]:
    """The rows with their ranks and what was wanted, and the figures of the model and of popularity."""
    model = scored.model.ranker or scored.model
    assert model.catalogue is not None
    items, users = model.catalogue.items.height, options.ranking_users
    users = users if RANKING in model.outputs else min(users, options.ranking_pairs // items)
    whom: Whom = "new too" if ranks_by_events(model) else "known"
    held_out = HeldOut(model.catalogue, _in_mean_weights(scored, model.catalogue), None, options.k, users, whom)
    if held_out.wanted.is_empty():
        require(
            RANKING not in scored.model.outputs, "No user with earlier events has a new item of the catalogue here."
        )
        return scored.rows, {}
    rows, figures = scored.rows.with_columns(wanted_within=held_out.wanted_within), dict[str, float]()
    counted = held_out.wanted["place"].unique().to_numpy()
    for prefix, lists in {"": (own := held_out.lists(model)), "popularity_": held_out.popular_lists()}.items():
        found = at_k(RANKING.figures(RANKING.outcomes(rows), held_out.ranks(lists)), options.k)
        found[f"coverage_at_{options.k}"] = np.count_nonzero(np.unique(lists[counted]) >= 0) / items
        figures |= {prefix + name: float(value) for name, value in found.items()}
    return rows.with_columns(rank=held_out.ranks(own)), figures | {"ranked_users": len(counted)}


def with_shared_ranks(scored: LabelledRows, options: Evaluation) -> pl.DataFrame:
    """The rows with ranks that can be compared between models with different catalogues."""
    model = scored.model
    assert model.catalogue is not None
    require(not (reason := why_no_lists(scored, options)), f"{model.name} cannot be judged on these rows: {reason}.")
    held_out = HeldOut(model.catalogue, scored.rows, None, options.k, options.ranking_users, "all")
    return scored.rows.with_columns(wanted_within=held_out.wanted_within, rank=held_out.ranks(held_out.lists(model)))
