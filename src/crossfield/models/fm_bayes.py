from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossfield.errors import require
from crossfield.models.base import TorchScorer
from crossfield.models.scorer import PairScorer
from crossfield.schema import PADDING, Array, Batch, Layout

LINEAR = -1  # the group of the fields that have weights but no vectors
_MOST_FLOATS = 1 << 26  # past this, fewer samples are kept


class BayesianFM(TorchScorer):
    """Bayesian factorization machine (Freudenthaler et al., 2011; Rendle, Zhang and Koren, 2019).

    The score is the mean, over samples, of `bias + sum_f w_f + sum_{f<g} <v_f, v_g>`, without the pairs that lie within
    one group, such as an item and its genres. The samples' vectors lie side by side, so one product sums over them.
    """

    bias: Tensor
    weights: Tensor
    vectors: Tensor
    groups: Tensor
    multiplies_matrices = False

    def __init__(self, layout: Layout, *, dim: int, samples: int) -> None:
        super().__init__(layout)
        require(dim > 0 and samples > 0, "model.dim and model.samples must be at least 1.")
        ids = layout.offsets[-1]
        self.dim, self.samples = dim, min(samples, max(_MOST_FLOATS // (ids * dim), 1))
        self.register_buffer("bias", torch.zeros(()))
        self.register_buffer("weights", torch.zeros(ids, 1))
        self.register_buffer("vectors", torch.zeros(ids, self.samples * dim))
        self.register_buffer("groups", torch.zeros(layout.fields, dtype=torch.int64))
        self.set_groups(list(range(layout.fields)))

    def set_groups(self, groups: list[int]) -> None:
        self.groups.copy_(torch.tensor(groups))
        self.group_of = groups  # tracing for ONNX cannot branch on a tensor

    def load_state_dict(self, state: Mapping[str, Tensor], *args: Any, **options: Any) -> Any:  # type: ignore[override]
        self.set_groups(state["groups"].tolist())
        return super().load_state_dict(state, *args, **options)

    def forward(self, ids: Tensor) -> Tensor:
        return self.bias + self._part(ids, range(self.layout.fields))[0]

    def _part(self, ids: Tensor, fields: Sequence[int]) -> tuple[Tensor, Tensor, dict[int, Tensor]]:
        """What these fields score among themselves, the sum of their vectors, and that sum for each group."""
        single = [field for field in fields if field < self.layout.single]
        # In one step, since most fields may have a weight alone.
        score = functional.embedding(ids[:, single], self.weights).sum((1, 2))
        total = self.bias.new_zeros(ids.shape[0], self.vectors.shape[1])
        sums: dict[int, Tensor] = {}
        for field in fields:
            if field not in single:
                score = score + self._embed(self.weights, ids, field)[:, 0]
            if (group := self.group_of[field]) != LINEAR:
                vector = self._embed(self.vectors, ids, field)
                sums[group] = sums[group] + vector if group in sums else vector
        for vector in sums.values():
            score, total = score + (total * vector).sum(1), total + vector
        return score, total, sums

    def _embed(self, table: Tensor, ids: Tensor, field: int) -> Tensor:
        """A list is the mean of its values."""
        single = self.layout.single
        if field < single:
            return functional.embedding(ids[:, field], table)
        values = ids[:, single:].unflatten(1, (self.layout.multi, -1))[:, field - single]
        used = (values != PADDING).to(table.dtype)
        shares = used / used.sum(1, keepdim=True)
        if torch.compiler.is_exporting():
            return (functional.embedding(values.clamp(min=0), table) * shares.unsqueeze(2)).sum(1)
        return functional.embedding_bag(values.clamp(min=0), table, mode="sum", per_sample_weights=shares)

    def against(self, items: Batch, from_item: Array) -> PairScorer:
        """One matrix product. It takes back the pairs of any group that has fields on both sides."""
        theirs, own = np.flatnonzero(from_item).tolist(), np.flatnonzero(~from_item).tolist()
        score, total, sums = self._part(torch.tensor(items.padded()), theirs)
        split = sorted(sums.keys() & {self.group_of[field] for field in own})
        right = torch.column_stack([total, *(-sums[group] for group in split), torch.ones(len(items)), score]).T

        def score_users(users: Batch) -> Array:
            score, total, sums = self._part(torch.tensor(users.padded()), own)
            left = [total, *(sums[group] for group in split), score + self.bias, torch.ones(len(users))]
            return (torch.column_stack(left) @ right).numpy()

        return score_users
