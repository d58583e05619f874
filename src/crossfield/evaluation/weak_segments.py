"""The values of fields on whose rows a model does worst.

A segment is weak if its main figure is clearly worse than that of the field's other values, or if its predictions are
clearly off in level. Its loss would not do, since that follows the base rate.
"""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from crossfield.data.dataset import Part
from crossfield.data.features.encoder import Encoder
from crossfield.evaluation.intervals import Bootstrap
from crossfield.schema import FALLBACK, Array, Batch, Field
from crossfield.tasks.base import Task
from crossfield.tasks.metrics import Metric, Outcomes

_FEWEST_ROWS, _FEWEST_OF_A_KIND = 100, 20
_BANDS = 5  # of a numeric field, whose buckets are each too small
_MOST_TESTED, _MOST_SHOWN, _MOST_OF_A_FIELD, _NEAREST = 15, 6, 2, 3
_RESAMPLES = 200
_FALSE_ALARMS = 0.02  # over all segments; below 5%, since the errors are estimates too
_LEAST_GAP, _LEAST_BIAS = 0.02, 0.1  # as shares of the figure and of the mean outcome: less is not worth a look

_BIAS = Metric(
    "bias",
    "bias",
    "the mean prediction minus the mean outcome",
    False,
    lambda outcomes, predicted: outcomes.mean(predicted - outcomes.truth),
    lambda outcomes, predicted, resamples: resamples.mean(predicted - outcomes.truth, outcomes.weights),
)


@dataclass(frozen=True)
class Segment:
    name: str
    rows: int  # in the whole part
    figure: float  # the task's first metric
    elsewhere: float  # the same, within the field's other values
    predicted: float  # means
    observed: float
    clear: bool  # whether chance is ruled out


@dataclass(eq=False)
class _Candidate:
    field: int
    code: int  # the value's row within its field, or a band of a numeric field
    rows: Array
    evidence: int  # rows of its scarcest kind
    figure: float
    elsewhere: float = math.nan
    evidence_elsewhere: float = math.inf


def weak_segments(
    task: Task,
    outcomes: Outcomes,
    predicted: Array,
    sample: Batch,
    part: Part,
    encoder: Encoder,
    titles: dict[str, str],
) -> list[Segment]:
    """The clear ones, or else the nearest. `outcomes` and `predicted` are of `sample`, which is from `part`."""
    columns = [n for n, field in enumerate(encoder.fields) if not field.history]
    found = [c for n in columns for c in _candidates(task, outcomes, predicted, sample, encoder, n)]
    shown, segments = Counter[int](), list[Segment]()
    sureness = _sureness(task, outcomes, predicted, found)
    enough = -ndtri(_FALSE_ALARMS / max(3 * len(found), 1))  # Bonferroni's: each may be worse, too high or too low
    ordered = sorted(sureness, key=lambda c: -sureness[c])
    clear = [c for c in ordered if sureness[c] > enough]
    for weak in clear or ordered[:_NEAREST]:
        shown[weak.field] += 1
        if shown[weak.field] <= _MOST_OF_A_FIELD and len(segments) < _MOST_SHOWN:
            field, own = encoder.fields[weak.field], outcomes[weak.rows]
            name = f"{titles[field.name]} {_value(field, weak.code, encoder)}"
            size = sum(int((_codes(block, encoder, weak.field)[1] == weak.code).sum()) for block in part.blocks())
            means = own.mean(predicted[weak.rows]), own.mean(own.truth)
            segments.append(Segment(name, size, weak.figure, weak.elsewhere, *means, clear=bool(clear)))
    return segments


def _candidates(
    task: Task, outcomes: Outcomes, predicted: Array, sample: Batch, encoder: Encoder, number: int
) -> list[_Candidate]:
    field, metric, found = encoder.fields[number], task.metrics[0], []
    if field.hashed:  # its values have no names
        return []
    for code, rows in _large_groups(*_codes(sample, encoder, number)):
        own = outcomes[rows]
        evidence = _evidence(task, own)
        if evidence >= _FEWEST_OF_A_KIND and (code == FALLBACK or number != encoder.layout.user):
            found.append(_Candidate(number, code, rows, evidence, metric.measure(own, predicted[rows])))
    total, evidence = sum(c.figure * c.evidence for c in found), sum(c.evidence for c in found)
    for candidate in found:
        # Like for like: within one value, the field itself is no help. The fallback is many values, as the rest are.
        if candidate.code == FALLBACK and len(rest := np.delete(np.arange(len(sample)), candidate.rows)):
            candidate.elsewhere = metric.measure(outcomes[rest], predicted[rest])
            candidate.evidence_elsewhere = _evidence(task, outcomes[rest])
        elif others := evidence - candidate.evidence:
            candidate.elsewhere = (total - candidate.figure * candidate.evidence) / others
            candidate.evidence_elsewhere = others
    return found


def _evidence(task: Task, outcomes: Outcomes) -> int:
    return min(int(np.count_nonzero(weights)) for weights in task.evidence(outcomes).values())


def _codes(batch: Batch, encoder: Encoder, number: int) -> tuple[Array, Array]:
    """Pairs of a row and the code of a value that it holds."""
    layout, field, rows = encoder.layout, encoder.fields[number], np.arange(len(batch))
    if field.kind == "multi":
        own = [number - layout.single]
        lists = Batch(batch.ids, batch.numbers, batch.lengths[:, own], batch.starts[:, own], batch.values)
        pairs = np.unique(
            np.repeat(rows, lists.lengths[:, 0]) * field.size + lists.list_values() - layout.offsets[number]
        )
        return np.divmod(pairs, field.size)
    codes = batch.ids[:, number] - layout.offsets[number]
    return rows, _bands(field)[codes] if field.kind == "numeric" else codes


def _bands(field: Field) -> Array:
    """The band of each bucket, numbered from 1."""
    return np.append(FALLBACK, 1 + np.arange(field.size - 1) * _BANDS // (field.size - 1))


def _large_groups(rows: Array, codes: Array) -> Iterator[tuple[int, Array]]:
    order = codes.argsort(kind="stable")
    values, starts, sizes = np.unique(codes[order], return_index=True, return_counts=True)
    for n in np.flatnonzero(sizes >= _FEWEST_ROWS):
        yield int(values[n]), rows[order[starts[n] : starts[n] + sizes[n]]]


def _sureness(task: Task, outcomes: Outcomes, predicted: Array, found: list[_Candidate]) -> dict[_Candidate, float]:
    """By how many standard errors the likeliest candidates are weak."""
    metric, usual_bias = task.metrics[0], _BIAS.measure(outcomes, predicted)
    gaps: dict[Metric, dict[_Candidate, float]] = {metric: {}, _BIAS: {}}
    for c in found:
        if (gap := metric.sign * (c.elsewhere - c.figure)) > _LEAST_GAP * abs(c.elsewhere):
            gaps[metric][c] = gap / math.sqrt(1 + c.evidence / c.evidence_elsewhere)  # the others' figure is noisy too
        own = outcomes[c.rows]
        bias = _BIAS.measure(own, predicted[c.rows])
        # A bias that all rows share is not this segment's.
        if (gap := min(abs(bias), abs(bias - usual_bias))) > _LEAST_BIAS * abs(own.mean(own.truth)):
            gaps[_BIAS][c] = gap
    sureness: dict[_Candidate, float] = {}
    for measure, own_gaps in gaps.items():
        for c, gap in sorted(own_gaps.items(), key=lambda pair: -pair[1] * pair[0].evidence ** 0.5)[:_MOST_TESTED]:
            bootstrap = Bootstrap(task, outcomes[c.rows], _RESAMPLES)
            if not bootstrap.too_little:
                error = float(np.nanstd(bootstrap.replicates(measure, predicted[c.rows])))
                sureness[c] = max(sureness.get(c, 0.0), gap / max(error, 1e-9))
    return sureness


def _value(field: Field, code: int, encoder: Encoder) -> str:
    if field.kind == "numeric":
        if code == FALLBACK:
            return "is missing"
        buckets, edges = np.flatnonzero(_bands(field) == code), (-math.inf, *field.edges, math.inf)
        low, high = edges[buckets[0] - 1], edges[buckets[-1]]
        bounds = [f"{sign} {edge:g}" for sign, edge in (("≥", low), ("<", high)) if math.isfinite(edge)]
        return " and ".join(bounds) or "is given"
    if code == FALLBACK:
        return "is rare or unseen"
    value = encoder.vocabularies[field.name][code - 1]
    return f"{'has' if field.kind == 'multi' else '='} {value}" if value else "is missing"
