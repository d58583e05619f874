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
    names = list(dict.fromkeys(layout.names[:fields_read]))
    measured = names if len(names) <= MOST_FIELDS else _most_moving(predict, batch[order[:_GLANCE_ROWS]], layout, names)
    whole = metric.measure(outcomes, predicted)
    lost = {
        name: metric.sign * (whole - metric.measure(outcomes, predict(_shuffled(batch, layout, name, order))))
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


def _most_moving(predict: Predict, few: Batch, layout: Layout, names: list[str]) -> list[str]:
    """How far predictions move needs no outcomes, so a few rows show it."""
    predicted, order = predict(few), np.roll(np.arange(len(few)), 1)
    moved = {name: np.abs(predict(_shuffled(few, layout, name, order)) - predicted).mean() for name in names}
    return sorted(names, key=lambda name: -moved[name])[:MOST_FIELDS]


def _shuffled(batch: Batch, layout: Layout, name: str, order: Array) -> Batch:
    """With every field of this name taken from other rows, since one column may enter as two."""
    own = np.array(layout.names) == name
    single, numeric, lists = own[: layout.single], own[list(layout.numeric)], own[layout.single :]

    def moved(array: Array, columns: Array) -> Array:
        array = array.copy()
        array[:, columns] = array[:, columns][order]
        return array

    ids, numbers = moved(batch.ids, single), moved(batch.numbers, numeric)
    return Batch(ids, numbers, moved(batch.lengths, lists), moved(batch.starts, lists), batch.values)


def _titles(layout: Layout) -> dict[str, str]:
    """A derived field's name begins with an underscore, so that no column has it."""
    plain = {name: name.removeprefix("_") for name in layout.names}
    return {name: f"{title} (derived)" if title != name and title in plain else title for name, title in plain.items()}
