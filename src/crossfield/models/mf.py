import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from crossfield.errors import require
from crossfield.kernels.top_k import TOGETHER, all_products, as_panels
from crossfield.models.base import TorchScorer
from crossfield.models.scorer import PairScorer
from crossfield.schema import Array, Batch, Layout


class MF(TorchScorer):
    """Matrix factorization: `mean + b_user + b_item + <v_user, w_item>`.

    The user and the item are the first two fields, so users' rows come first and items' rows follow.
    """

    mean: Tensor
    vectors: Tensor
    biases: Tensor
    ridge: Tensor
    multiplies_matrices = False

    def __init__(self, layout: Layout, *, dim: int, biases: bool) -> None:
        super().__init__(layout)
        require((layout.user, layout.item) == (0, 1), "Matrix factorization needs data.user and data.item.")
        require(dim > 0, "model.dim must be at least 1.")
        self.biased = biases
        self.register_buffer("mean", torch.zeros(()))
        self.register_buffer("vectors", torch.zeros(layout.offsets[2], dim))
        self.register_buffer("biases", torch.zeros(layout.offsets[2]))
        # The penalty that fitted a user with n ratings, kept for folding in new ones: [vector, bias] x [1, n].
        self.register_buffer("ridge", torch.zeros(2, 2))

    @property
    def fields_read(self) -> int:
        return 2

    def forward(self, ids: Tensor) -> Tensor:
        user, item = ids[:, 0], ids[:, 1]
        v, w = functional.embedding(user, self.vectors), functional.embedding(item, self.vectors)
        return self.mean + self.biases[user] + self.biases[item] + (v * w).sum(1)

    def against(self, items: Batch, from_item: Array) -> PairScorer:
        """[vector, bias, 1] times [vector, 1, bias], so that one matrix product adds the biases too."""
        item = torch.from_numpy(items.ids[:, 1].astype(np.int64))
        right = as_panels(torch.column_stack([self.vectors[item], torch.ones(len(item)), self.biases[item]]).numpy())
        out = torch.empty(0)  # reused, since mapping a fresh block costs as much as filling it

        def score(users: Batch) -> Array:
            user = torch.from_numpy(users.ids[:, 0].astype(np.int64))
            left = torch.column_stack([self.vectors[user], self.biases[user] + self.mean, torch.ones(len(user))])
            scores = out.resize_(len(user), len(item)).numpy()
            all_products(functional.pad(left, (0, 0, 0, TOGETHER)).numpy(), right, False, scores)
            return scores

        return score

    def with_new_users(self, items: list[Array], targets: list[Array]) -> dict[str, Tensor]:
        solved = torch.from_numpy(np.stack(list(map(self._solve_user, items, targets)))).float()
        state, users = self.state_dict(), self.layout.sizes[0]
        for name, added in (("vectors", solved[:, :-1]), ("biases", solved[:, -1])):
            state[name] = torch.cat([state[name][:users], added, state[name][users:]])
        return state

    def _solve_user(self, items: Array, targets: Array) -> Array:
        """[vector, bias] by ridge regression, under the penalty that training would have given this many ratings."""
        x = np.column_stack([self.vectors.numpy()[items], np.full(len(items), float(self.biased))])
        y = targets - float(self.mean) - self.biases.numpy()[items]
        on_vector, on_bias = self.ridge.numpy() @ [1, len(items)]
        penalty = np.diag([*[on_vector] * (x.shape[1] - 1), on_bias])
        return np.linalg.lstsq(x.T @ x + penalty, x.T @ y)[0]
