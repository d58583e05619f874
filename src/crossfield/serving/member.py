"""One trained network or factorization, and how to score ids with it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from crossfield import settings
from crossfield.allocator import keep_freed_memory
from crossfield.errors import require
from crossfield.models.base import Model
from crossfield.schema import Array, Json, Layout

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
        kind = settings.target(own, "crossfield.models")
        require(issubclass(kind, Model), f"{own['_target_']} is not a model.")
        return cls(own, kind(layout, **settings.arguments(kind, own, "model.")))

    def score(self, ids: Array) -> Array:
        return score(self.module.eval(), ids)


@torch.no_grad()
def score(module: Model, ids: Array) -> Array:
    """Blocks are padded to whole tiles, since matrix products round differently at a ragged edge."""
    keep_freed_memory()
    device = next(iter(module.state_dict().values())).device
    size = int(np.clip(_BLOCK_SLOTS // module.layout.fields // _TILE, 1, 64)) * _TILE
    scores = np.empty(len(ids), np.float32)
    for start in range(0, len(ids), size):
        block = ids[start : start + size]
        padded = np.concatenate([block, block[:1].repeat(-len(block) % _TILE, axis=0)])
        scores[start : start + size] = module(torch.from_numpy(padded).to(device))[: len(block)].cpu().numpy()
    return scores
