"""What the models share that rank a catalogue from a user's events alone."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from crossfield.data.interactions import Interactions
from crossfield.errors import require
from crossfield.models.base import TorchScorer
from crossfield.schema import Array, Layout

_TIE_BREAK = 1e-9


class Ranker(TorchScorer):
    """It keeps nothing for each user, so new events and new users count at once. Items are a catalogue's codes.

    `events` are those of the users to score, `log` those of everyone, and `out` is [users, items].
    """

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        require((layout.user, layout.item) == (0, 1), "Ranking needs data.user and data.item.")

    @property
    def fields_read(self) -> int:
        return 2

    def add_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        raise NotImplementedError

    def write_scores(self, events: Interactions, log: Interactions, weight: float, out: Array) -> None:
        """Items that it knows nothing about for a user follow in order of popularity."""
        torch.from_numpy(out).copy_(torch.from_numpy(np.float32(_TIE_BREAK) * log.recent_popularity))
        self.add_scores(events, log, weight, out)

    def load_state_dict(self, state: Mapping[str, Tensor], *args: Any, **options: Any) -> None:  # type: ignore[override]
        """The catalogue decides the tensors' sizes."""
        for name, _ in list(self.named_buffers()):
            setattr(self, name, state[name])

    def graph(self) -> None:
        return None
