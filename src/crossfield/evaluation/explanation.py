"""Why a model scores as it does: what each field is worth to it, and where it does worst."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from crossfield.data.dataset import Part
from crossfield.data.features.encoder import Encoder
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
    names = _fields_of_each_column(encoder, fields_read)
    measured = (
        list(names) if len(names) <= MOST_FIELDS else _most_moving(predict, batch[order[:_GLANCE_ROWS]], layout, names)
    )
    whole, shuffled = metric.measure(outcomes, predicted), batch[order]
    lost = {
        name: metric.sign * (whole - metric.measure(outcomes, predict(batch.mixed(shuffled, names[name], layout))))
        for name in measured
    }
    titles = _titles(layout)
    worth = {
        titles.get(name, name): lost[name]
        for name in sorted(lost, key=lambda name: -lost[name])
        if not math.isnan(whole)
    }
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


def _most_moving(predict: Predict, few: Batch, layout: Layout, names: dict[str, Array]) -> list[str]:
    """How far predictions move needs no outcomes, so a few rows show it."""
    predicted, shuffled = predict(few), few[np.roll(np.arange(len(few)), 1)]
    moved = {name: np.abs(predict(few.mixed(shuffled, names[name], layout)) - predicted).mean() for name in names}
    return sorted(names, key=lambda name: -moved[name])[:MOST_FIELDS]


def _fields_of_each_column(encoder: Encoder, fields_read: int) -> dict[str, Array]:
    """A column may enter as two fields, and its history goes with it. A cross's history stands alone."""
    history = encoder.history
    keys = iter([key for key, own in zip(history.keys, history.features, strict=True) for _ in own] if history else [])
    owners = np.array([" x ".join(next(keys)) if field.history else field.name for field in encoder.fields])
    return {str(name): owners == name for name in owners[:fields_read]}


def _titles(layout: Layout) -> dict[str, str]:
    """A derived field's name begins with an underscore, so that no column has it."""
    plain = {name: name.removeprefix("_") for name in layout.names}
    return {name: f"{title} (derived)" if title != name and title in plain else title for name, title in plain.items()}
