"""Keeps the order of numbers, which buckets alone lose."""

import numpy as np
import torch
from torch import Tensor, nn

from crossfield.schema import Array, Layout

EVERY = 4  # steps


class Smoothing(nn.Module):
    """Pulls the embeddings of a number's buckets towards a straight line, so that each learns from its neighbours.

    It is the proximal step of a penalty on their second differences, as in P-splines (Eilers and Marx, 1996). A bucket
    resists by its share of the rows. The bucket of missing values has no neighbour.
    """

    rows: Tensor
    matrix: Tensor

    def __init__(self, layout: Layout, counts: Array, strength: float) -> None:
        super().__init__()
        spans = [np.arange(layout.offsets[field] + 1, layout.offsets[field + 1]) for field in layout.numeric]
        longest = max(map(len, spans))
        rows, matrix = np.zeros((len(spans), longest), np.int64), np.zeros((len(spans), longest, longest), np.float32)
        for field, span in enumerate(spans):
            share = np.diag((counts[span] + 1) / (counts[span] + 1).mean())
            bend = np.diff(np.eye(len(span)), 2, axis=0)
            smoother = np.linalg.solve(share + EVERY * strength * bend.T @ bend, share)
            # A shorter field repeats its last bucket, which is then written twice with the same value.
            padded = np.minimum(np.arange(longest), len(span) - 1)
            rows[field], matrix[field, :, : len(span)] = span[padded], smoother[padded]
        self.register_buffer("rows", torch.from_numpy(rows), persistent=False)
        self.register_buffer("matrix", torch.from_numpy(matrix), persistent=False)

    def forward(self, table: Tensor) -> None:
        table[self.rows] = self.matrix @ table[self.rows]
