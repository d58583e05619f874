"""Which keys help, judged on a sample of the training rows by features that never meet a row's own outcome."""

from itertools import combinations

import numpy as np

from crossfield.data.hashing import combined
from crossfield.data.history.feature import Column, Key
from crossfield.data.history.folds import Totals, in_own_fold, shrunken
from crossfield.data.history.past import Timeline
from crossfield.schema import Array

_MOST_TIMED, _MOST_UNTIMED = 3, 8  # keys beside the user and the item
_MOST_CROSSED = 10  # columns
_LEAST_EVIDENCE = 40  # chi-square: far beyond the luckiest of a hundred candidates
_LEAST_SHARE = 0.01  # of what the columns explain by themselves
_HALF_LIFE = 5


def helpful_keys(
    cells: dict[str, Array], outcome: Array, time: Array | None, user: str | None, item: str | None
) -> list[Key]:
    """Forward selection, in a linear model that starts with every column's own count and rate."""
    excess, main = outcome - outcome.mean(dtype=float), [name for name in (user, item) if name]
    moment = None
    if time is not None:
        order = time.argsort(kind="stable")
        cells, excess = {name: own[order] for name, own in cells.items()}, excess[order]
        moment = np.unique(time[order], return_inverse=True)[1].astype(np.int32)

    def describe(key: Key) -> Array:
        return _features(Column.of(combined([cells[name] for name in key])), excess, moment)

    singles = {name: describe((name,)) for name in cells}
    strength = {name: abs(own[1] @ excess) / (np.linalg.norm(own[1]) or 1) for name, own in singles.items()}
    others = sorted(set(cells) - set(main), key=lambda name: (-strength[name], name))[:_MOST_CROSSED]
    pairs = [pair for pair in combinations([*main, *others], 2) if not main or pair[0] in main]
    candidates: dict[Key, Array] = {pair: describe(pair) for pair in pairs}
    if moment is not None:  # a column's recent outcomes may tell what its embedding cannot
        candidates |= {(name,): singles[name][2:] for name in others}
    elif item and len(cells) > 3:  # the rows of one request share all but the item
        context = tuple(name for name in cells if name != item)
        candidates[context] = describe(context)
    base = [np.ones((1, len(excess))), *(singles[name] for name in main), *(singles[name][:2] for name in others)]
    return _forward_selection(np.concatenate(base), candidates, excess, _MOST_UNTIMED if time is None else _MOST_TIMED)


def _features(column: Column, excess: Array, moment: Array | None) -> Array:
    """[2 or 3, rows]: the log count, the rate, and with moments the recent rate."""
    if moment is None:
        whole, (own_counts, own_sums) = Totals.of(column, excess), in_own_fold(column, excess)
        counts = whole.counts[column.codes] - own_counts
        return np.array([np.log1p(counts), shrunken(counts, whole.sums[column.codes] - own_sums)], np.float32)
    line, values = Timeline(column, moment), excess.astype(np.float32)
    means = (line.earlier_means(values, half_life) for half_life in (None, _HALF_LIFE))
    return np.array([np.log1p(line.before(column.codes, moment)[0]), *means], np.float32)


def _forward_selection(base: Array, candidates: dict[Key, Array], target: Array, most: int) -> list[Key]:
    x = np.concatenate([base, *candidates.values(), target[None]], dtype=float)
    gram, ends = x @ x.T, np.cumsum([len(base), *map(len, candidates.values())])
    rows_of = {key: list(range(ends[n], ends[n + 1])) for n, key in enumerate(candidates)}

    def explained(rows: list[int]) -> float:
        return float(gram[rows, -1] @ np.linalg.lstsq(gram[np.ix_(rows, rows)], gram[rows, -1], rcond=1e-12)[0])

    used, chosen = list(range(len(base))), list[Key]()
    least = max(_LEAST_EVIDENCE * target.var(), _LEAST_SHARE * explained(used))
    while rows_of and len(chosen) < most:
        best = max(rows_of, key=lambda key: explained(used + rows_of[key]))
        if explained(used + rows_of[best]) - explained(used) <= least:
            break
        chosen.append(best)
        used += rows_of.pop(best)
    return chosen
