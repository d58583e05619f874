"""One trained network or factorization, and how to score ids with it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from crossfield.errors import require
from crossfield.kernels.threads import parallel_kernels
from crossfield.models.base import Model, Network
from crossfield.schema import Array, Json, Layout
from crossfield.settings import checking
from crossfield.system.allocator import keep_freed_memory

_TRAINING_KEYS = ("name", "solver", "init", "search")
_BLOCK_SLOTS = 1 << 17  # enough rows to repay each layer's set-up, and few enough to stay in cache
_TILE = 64


@dataclass
class Member:
    settings: Json  # `_target_` and its arguments
    module: Model

    @classmethod
    def build(cls, model: Json, layout: Layout) -> Self:
        own = {key: value for key, value in model.items() if key not in _TRAINING_KEYS}
        kind = checking.target(own, "crossfield.models")
        require(issubclass(kind, Model), f"{own['_target_']} is not a model.")
        return cls(own, kind(layout, **checking.arguments(kind, own, "model.")))

    def score(self, ids: Array) -> Array:
        return score(self.module.eval(), ids)


@torch.no_grad()
def score(module: Model, ids: Array) -> Array:
    device, size = next(iter(module.state_dict().values())).device, _block_rows(module)
    scores = np.empty(len(ids), np.float32)
    for start in range(0, len(ids), size):
        scores[start : start + size] = _whole_tiles(module, torch.tensor(ids[start : start + size], device=device))
    return scores


@torch.no_grad()
def score_pairs(network: Network, users: Array, items: Array, from_item: Array) -> Array:
    """[users, items], for rows of ids. `from_item` marks the fields that a pair takes from its item."""
    scores, size = np.empty((len(users), len(items)), np.float32), _block_rows(network)
    from_items, some_users = torch.from_numpy(from_item)[:, None], max(size // len(items), 1)
    for i in range(0, len(items), size):
        item_f = network.embed(torch.tensor(items[i : i + size])) * from_items
        for u in range(0, len(users), some_users):
            f = item_f + (network.embed(torch.tensor(users[u : u + some_users])) * ~from_items).unsqueeze(1)
            scores[u : u + some_users, i : i + size] = _whole_tiles(network.score, f.flatten(0, 1)).reshape(f.shape[:2])
    return scores + network.bias.item()


def _block_rows(module: Model) -> int:
    return int(np.clip(_BLOCK_SLOTS // module.layout.fields // _TILE, 1, 64)) * _TILE


def _whole_tiles(scorer: Callable[[Tensor], Tensor], rows: Tensor) -> Array:
    """Pads the rows, since matrix products round differently at a ragged edge."""
    keep_freed_memory()
    padding = rows[:1].expand(-len(rows) % _TILE, *rows.shape[1:])
    with parallel_kernels:
        return scorer(torch.cat([rows, padding]) if len(padding) else rows)[: len(rows)].cpu().numpy()
