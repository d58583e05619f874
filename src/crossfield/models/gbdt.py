from collections.abc import Mapping

import lightgbm
import numpy as np
import torch
from torch import Tensor

from crossfield.models.scorer import Scorer
from crossfield.schema import Array, Batch, Layout

_ROWS_AT_ONCE, _WORTH_THREADS = 1 << 16, 64


class GBDT(Scorer):
    """Gradient-boosted trees (Ke et al., NeurIPS 2017), by LightGBM.

    Numbers come as numbers and categories as categories. A list becomes a yes-or-no column for each common value.
    """

    def __init__(self, layout: Layout, *, categories: int, list_values: int) -> None:
        self.layout, self.most_categories = layout, categories
        self.categorical = [field for field in range(layout.single) if field not in layout.numeric]
        self.list_columns = [min(size, list_values) for size in layout.sizes[layout.single :]]
        self.columns = layout.single + sum(self.list_columns)
        self.codes = np.full(layout.offsets[-1], -1, np.int32)  # for each id: its category, or its column
        self.booster: lightgbm.Booster | None = None

    def choose_codes(self, counts: Array) -> None:
        """Numbers each field's commonest values. The rest keep -1, and count as missing."""
        firsts = self.layout.single + np.cumsum([0, *self.list_columns])
        wanted = dict.fromkeys(self.categorical, (0, self.most_categories))
        wanted |= {self.layout.single + n: (firsts[n], count) for n, count in enumerate(self.list_columns)}
        for field, (first, most) in wanted.items():
            start, end = self.layout.offsets[field : field + 2]
            common = start + np.argsort(-counts[start:end], kind="stable")[:most]
            self.codes[common] = first + np.arange(len(common))

    def matrix(self, batch: Batch) -> Array:
        """[rows, columns]: the categories, the numbers, then the lists."""
        x = np.zeros((len(batch), self.columns), np.float32)
        codes = self.codes[batch.ids[:, self.categorical]]
        x[:, : len(self.categorical)] = np.where(codes < 0, np.float32(np.nan), codes)  # LightGBM warns of a -1
        x[:, len(self.categorical) : self.layout.single] = batch.numbers
        row, column = np.repeat(np.arange(len(batch)), batch.lengths.sum(1)), self.codes[batch.list_values()]
        x[row[column >= 0], column[column >= 0]] = 1
        return x

    def sum_of_trees(self, batch: Batch, first: int = 0) -> Array:
        """In float64, from this tree on."""
        assert self.booster is not None
        sums, threads = np.zeros(len(batch)), torch.get_num_threads() if len(batch) >= _WORTH_THREADS else 1
        for start in range(0, len(batch) if first < self.booster.current_iteration() else 0, _ROWS_AT_ONCE):
            x = self.matrix(batch[start : start + _ROWS_AT_ONCE])
            sums[start : start + len(x)] = self.booster.predict(x, first, raw_score=True, num_threads=threads)
        return sums

    def score_batch(self, batch: Batch) -> Array:
        return self.sum_of_trees(batch).astype(np.float32)

    def state_dict(self) -> dict[str, Tensor]:
        """The trees are in LightGBM's own text format."""
        assert self.booster is not None
        text = bytearray(self.booster.model_to_string().encode())
        return {"codes": torch.from_numpy(self.codes), "trees": torch.frombuffer(text, dtype=torch.uint8)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.codes = state["codes"].numpy()
        self.booster = lightgbm.Booster(model_str=state["trees"].numpy().tobytes().decode())
