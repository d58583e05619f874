"""What the torch models share, and what the networks among them share."""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from crossfield.errors import CrossfieldError, require
from crossfield.kernels import rows as row_kernels
from crossfield.kernels.dispatch import on_kernels
from crossfield.kernels.threads import parallel_kernels, tensors_on_one_thread, worth_threads
from crossfield.models.growing import grown_state, same_rows
from crossfield.models.scorer import PairScorer, Scorer
from crossfield.schema import PADDING, Array, Batch, Layout
from crossfield.system.allocator import keep_freed_memory

_BLOCK_FIELDS = 1 << 17  # enough rows to repay each layer's set-up, and few enough to stay in cache
_TILE, _WORTH_THREADS = 64, 512  # rows
_USUAL_FIELDS = 40


class TorchScorer(nn.Module, Scorer):
    """`forward` maps padded ids [batch, slots] to scores [batch]. Any recent items follow the fields' slots."""

    multiplies_matrices = True  # with torch; if not, rows are scored with no padding

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout = layout

    def inputs(self, batch: Batch, width: int = 1) -> Array:
        """What `forward` takes, with at least `width` slots for each list."""
        if not self.reads_recent_items:
            return batch.padded(width)
        none = np.full((len(batch), self.layout.recent_items), PADDING, np.int32)
        return np.concatenate([batch.padded(width), none if batch.recent is None else batch.recent], axis=1)

    @torch.no_grad()
    def score_batch(self, batch: Batch) -> Array:
        device, size = self._device(), self._block_rows()
        scores = np.empty(len(batch), np.float32)
        for start in range(0, len(batch), size):
            ids = torch.from_numpy(self.inputs(batch[start : start + size]).copy()).to(device)
            scores[start : start + size] = _in_whole_tiles(self, ids, _TILE if self.multiplies_matrices else 1)
        return scores

    def start_from(self, trained: Scorer) -> None:
        """Takes all the weights of a model like this one, whose vocabularies may be shorter."""
        own = (
            f"{type(self).__name__} does not score as fit.start does when given its weights. Use the same settings; "
            "a class with tensors of its own for each id may need to override start_from."
        )
        try:
            self.load_state_dict(grown_state(trained.state_dict(), self.state_dict(), trained.layout, self.layout))
        except RuntimeError:
            raise CrossfieldError(own) from None
        before, after = same_rows(trained.layout, self.layout)
        require(np.allclose(self.score_batch(after), trained.score_batch(before), 1e-3, 1e-3), own)

    def graph(self) -> nn.Module | None:
        return self

    def _device(self) -> torch.device:
        return next(chain(self.parameters(), self.buffers())).device

    def _block_rows(self) -> int:
        return min(max(_BLOCK_FIELDS // self.layout.fields // _TILE, 1), 64) * _TILE


class Network(TorchScorer):
    """A click model over one embedding table. A subclass writes `score`, and knows nothing of its training.

    It may write `forward` in its place, and must then read the table through `embed`.
    """

    l2_growth = 0  # the power of `widening` that multiplies L2, for a model with no layer to tune noisy fields out

    def __init__(self, layout: Layout, width: int, std: float = 0.01) -> None:
        super().__init__(layout)
        require(width > 0, "model.dim must be at least 1.")
        std /= widening(layout) ** 0.5
        # The row optimizer trains the table outside autograd, and answers `embed` meanwhile.
        self.table = nn.Parameter(torch.empty(layout.offsets[-1], width).normal_(std=std), requires_grad=False)
        self.training_lookup: Callable[[Tensor], Tensor] | None = None
        self.training_item_lookup: Callable[[Tensor], Tensor] | None = None
        self.bias = nn.Parameter(torch.zeros(()))

    def score(self, f: Tensor) -> Tensor:
        """Field embeddings [batch, fields, width] to logits [batch], before the global bias."""
        raise NotImplementedError

    def forward(self, ids: Tensor) -> Tensor:
        return self.score(self.embed(ids)).float().flatten() + self.bias

    def embed(self, ids: Tensor) -> Tensor:
        """[batch, slots] to [batch, fields, width]."""
        if self.training_lookup:
            return self.training_lookup(ids)
        table, layout = self.table, self.layout
        if not (on_kernels(ids) and ids.dtype == torch.int32 and table.dtype == torch.float32):
            return pool(functional.embedding(ids.clamp(min=0), table), ids, layout)
        return embeddings(table, None, ids, layout, 0)

    def _device(self) -> torch.device:
        return self.table.device

    def embed_items(self, ids: Tensor) -> Tensor:
        """More ids of the item's field, in any shape and with no padding, to their embeddings."""
        return self.training_item_lookup(ids) if self.training_item_lookup else functional.embedding(ids, self.table)

    def against(self, items: Batch, from_item: Array) -> PairScorer:
        """Embeds each side once."""
        if type(self).forward is not Network.forward:
            return super().against(items, from_item)
        size, mask = self._block_rows(), torch.from_numpy(from_item)[:, None]
        some_users = max(size // len(items), 1)

        @torch.no_grad()
        def score(users: Batch) -> Array:
            scores = np.empty((len(users), len(items)), np.float32)
            for i in range(0, len(items), size):
                item_f = self.embed(torch.tensor(items[i : i + size].padded())) * mask
                for u in range(0, len(users), some_users):
                    f = item_f + (self.embed(torch.tensor(users[u : u + some_users].padded())) * ~mask).unsqueeze(1)
                    found = _in_whole_tiles(self.score, f.flatten(0, 1))
                    scores[u : u + some_users, i : i + size] = found.reshape(f.shape[:2])
            return scores + self.bias.item()

        return score

    def start_from(self, trained: Scorer) -> None:
        """Of a model of another class, an FM, it takes the vectors, and the weights if the table has room for them."""
        if type(trained) is type(self):
            return super().start_from(trained)
        self.table.copy_(trained.state_dict()["table"][:, -self.table.shape[1] :])


def widening(layout: Layout) -> float:
    """How many times more fields there are than the rates and initial scales are meant for; 1 if there are no more."""
    return max(layout.fields / _USUAL_FIELDS, 1)


def embeddings(table: Tensor, state: Array | None, ids: Tensor, layout: Layout, steps: int) -> Tensor:
    """[batch, fields, width] on a CPU, shrunk as a row optimizer's `state` says. One long list costs little."""
    f, starts = torch.empty(len(ids), layout.fields, table.shape[1]), np.array(layout.slot_starts(ids.shape[1]))
    arrays = table.numpy(force=True), state, ids.contiguous().numpy(), starts
    row_kernels.lookup(*arrays, steps, f.numpy(), worth_threads(f.numel()))
    return f


def pool(rows: Tensor, ids: Tensor, layout: Layout) -> Tensor:
    """[batch, slots, width] to [batch, fields, width]: a multi-valued field is the mean of its values."""
    if not layout.multi:
        return rows
    used = (ids[:, layout.single :] != PADDING).unflatten(1, (layout.multi, -1)).unsqueeze(3).to(rows.dtype)
    bags = rows[:, layout.single :].unflatten(1, (layout.multi, -1))
    return torch.cat([rows[:, : layout.single], (bags * used).sum(2) / used.sum(2)], dim=1)


def _in_whole_tiles(score: Callable[[Tensor], Tensor], rows: Tensor, tile: int = _TILE) -> Array:
    """Pads the rows, since matrix products round differently at a ragged edge."""
    keep_freed_memory()
    count = rows.shape[0]
    with parallel_kernels, tensors_on_one_thread() if count < _WORTH_THREADS else nullcontext():
        if count % tile:
            rows = torch.cat([rows, rows[:1].expand(-count % tile, *rows.shape[1:])])
        return score(rows).cpu().numpy()[:count]
