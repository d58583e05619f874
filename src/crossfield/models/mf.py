import torch
from torch import Tensor
from torch.nn import functional

from crossfield.errors import require
from crossfield.models.base import Model
from crossfield.schema import Layout


class MF(Model):
    """Matrix factorization: `mean + b_user + b_item + <v_user, w_item>`.

    The user and the item are the first two fields, so users' rows come first and items' rows follow.
    """

    mean: Tensor
    vectors: Tensor
    biases: Tensor
    ridge: Tensor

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

    def forward(self, ids: Tensor) -> Tensor:
        user, item = ids[:, 0], ids[:, 1]
        v, w = functional.embedding(user, self.vectors), functional.embedding(item, self.vectors)
        return self.mean + self.biases[user] + self.biases[item] + (v * w).sum(1)
