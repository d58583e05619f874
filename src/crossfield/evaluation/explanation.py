"""Why a model scores as it does: what each field is worth to it, and where it does worst."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from crossfield.data.dataset import Part
from crossfield.data.features.encoder import Encoder
from crossfield.data.hashing import combined, mixed
from crossfield.data.history.feature import find
from crossfield.evaluation.weak_segments import Segment, weak_segments
from crossfield.schema import Array, Batch, Layout
from crossfield.tasks.base import Task
from crossfield.tasks.known import task_of
from crossfield.tasks.metrics import Metric, Outcomes

Predict = Callable[[Batch], Array]

MOST_FIELDS = 20  # that are measured; a glance at a few rows picks them
_GLANCE_ROWS = 128
_MOST_ROWS, _MOST_IDS = 50_000, 2_000_000


@dataclass(frozen=True)
class Explanation:
    rows: int  # of the validation part that it rests on
    worth: dict[str, float]  # the figure lost when each field is shuffled, the most first
    unmeasured: int  # fields that move the predictions less than those do
    weak: list[Segment]


def explain(predict: Predict, fields_read: int, valid: Part, encoder: Encoder, metric: Metric) -> Explanation:
    """`predict` gives what `metric` measures, from the first `fields_read` fields."""
    task, layout, rng = task_of(metric), encoder.layout, np.random.default_rng(0)
    rows, outcomes = _sample(task, metric, task.outcomes(valid), min(_MOST_ROWS, _MOST_IDS // valid.ids_per_row), rng)
    batch = valid.batch()[rows]
    predicted, order = predict(batch), rng.permutation(len(rows))
    names = list(dict.fromkeys(field.name for field in encoder.fields[:fields_read] if not field.history))
    measured = (
        names if len(names) <= MOST_FIELDS else _most_moving(predict, batch[order[:_GLANCE_ROWS]], encoder, names)
    )
    whole = metric.measure(outcomes, predicted)
    lost = {
        name: metric.sign * (whole - metric.measure(outcomes, predict(_shuffled(batch, encoder, name, order))))
        for name in measured
    }
    titles = _titles(layout)
    worth = {titles[name]: lost[name] for name in sorted(lost, key=lambda name: -lost[name]) if not math.isnan(whole)}
    weak = weak_segments(task, outcomes, predicted, batch, valid, encoder, titles)
    return Explanation(len(rows), worth, len(names) - len(measured), weak)


def _sample(
    task: Task, metric: Metric, outcomes: Outcomes, size: int, rng: np.random.Generator
) -> tuple[Array, Outcomes]:
    """About `size` rows. A scarce kind of row is drawn more often, and weighted down to match."""
    if len(outcomes.truth) <= size:
        return np.arange(len(outcomes.truth)), outcomes
    kinds, chance = task.evidence(outcomes).values(), np.zeros(len(outcomes.truth))
    for weights in kinds:
        chance[weights > 0] = min(size / len(kinds) / max(int(np.count_nonzero(weights)), 1), 1)
    lot = rng.random(len(chance))
    if outcomes.user is not None and math.isnan(metric.measure(replace(outcomes, user=None), lot)):
        lot = lot[np.unique(outcomes.user, return_inverse=True)[1]]  # a figure of whole users needs whole users
    rows = np.flatnonzero(lot < chance)
    return rows, replace(outcomes[rows], weight=outcomes.weights[rows] / chance[rows])


def _most_moving(predict: Predict, few: Batch, encoder: Encoder, names: list[str]) -> list[str]:
    """How far predictions move needs no outcomes, so a few rows show it."""
    predicted, order = predict(few), np.roll(np.arange(len(few)), 1)
    moved = {name: np.abs(predict(_shuffled(few, encoder, name, order)) - predicted).mean() for name in names}
    return sorted(names, key=lambda name: -moved[name])[:MOST_FIELDS]


def _shuffled(batch: Batch, encoder: Encoder, name: str, order: Array) -> Batch:
    """With a column taken from other rows. It may enter as two fields, and its history goes with it."""
    history, layout = encoder.history, encoder.layout
    keys = iter([key for key, own in zip(history.keys, history.features, strict=True) for _ in own] if history else [])
    sources = [next(keys) if field.history else (field.name,) for field in encoder.fields]
    shuffled = batch.mixed(batch[order], np.array([own == (name,) for own in sources]), layout)
    # A cross takes the history of the first row that has its new combination, if one does.
    for cross in dict.fromkeys(own for own in sources if name in own and len(own) > 1):
        present, wanted = (_combinations(rows, layout, cross) for rows in (batch, shuffled))
        values, first = np.unique(present, return_index=True)
        place = find(values, wanted)
        donors = batch[np.where(place >= 0, first[place], order)]
        shuffled = shuffled.mixed(donors, np.array([own == cross for own in sources]), layout)
    return shuffled


def _combinations(batch: Batch, layout: Layout, columns: tuple[str, ...]) -> Array:
    """A hash of each row's ids in these columns."""
    padded = batch.padded()
    starts = layout.slot_starts(padded.shape[1])
    fields = [n for n, name in enumerate(layout.names) if name in columns]
    return combined([mixed(padded[:, starts[n] : starts[n + 1]]).sum(1) for n in fields])


def _titles(layout: Layout) -> dict[str, str]:
    """A derived field's name begins with an underscore, so that no column has it."""
    plain = {name: name.removeprefix("_") for name in layout.names}
    return {name: f"{title} (derived)" if title != name and title in plain else title for name, title in plain.items()}
