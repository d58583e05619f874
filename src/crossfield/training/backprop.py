"""Fits a network: AdamW for its dense layers, the row optimizer for its table, and an average of both over time."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import accumulate, islice, pairwise
from typing import cast

import numpy as np
import torch
from pytorch_lightning.core.optimizer import LightningOptimizer
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from crossfield.errors import require
from crossfield.kernels.mlp import suits_mlp
from crossfield.kernels.threads import tensors_on_one_thread
from crossfield.models.base import Network, widening
from crossfield.schema import Array, Batch
from crossfield.system.allocator import keep_freed_memory
from crossfield.training import smoothing
from crossfield.training.anchor import Anchor
from crossfield.training.batches import Forgetting, default_batch_size, shuffled_buffers
from crossfield.training.dense import AdamW
from crossfield.training.learner import Problem
from crossfield.training.lightning import LightningLearner
from crossfield.training.precision import uses_bf16
from crossfield.training.rows import Lookup, RowOptimizer

Step = tuple[Tensor, ...]  # ids, labels and any weights
_BATCHES_AT_ONCE = 16
_CATCH_UP = 2  # a continued run has few steps in which to learn its new ids, so its table moves this much faster
_ROWS_FOR_STATISTICS = 12_800
_SMALL_STEP = 1 << 20  # floats in a batch's embeddings


class Backprop(LightningLearner):
    """Minimises the summed log loss plus `l2 / 2 * count^l2_power * |row|^2` for each row of the table."""

    tasks = ("click", "ranking")
    distributed = continues = True

    def __init__(
        self,
        model: Network,
        problem: Problem,
        *,
        lr: float,
        table_lr: float,
        l2: float,
        l2_power: float,
        weight_decay: float,
        forget: float,
        average: float,
        smooth: float = 0,
    ) -> None:
        self._build_lazy_layers(model, problem)
        super().__init__(model, problem)
        require(
            min(lr, table_lr) > 0 and min(l2, weight_decay, forget, smooth) >= 0,
            "model.solver: a rate or penalty is too low.",
        )
        require(0 <= average <= 1, "model.solver.average must be from 0 to 1.")
        wider = widening(model.layout)  # a step moves every field's row at once, and their effects add up
        lr, table_lr, l2 = lr / wider, table_lr / wider, l2 * wider**model.l2_growth
        self.model, self.lr, self.weight_decay, self.average = model, lr, weight_decay, average
        self.automatic_optimization = False
        self.dense = [weights for weights in model.parameters() if weights.requires_grad]
        device = self.runner.strategy.root_device.type
        self.bf16 = uses_bf16(str(problem.trainer.get("precision", 32)), model, device == "cpu")
        self.precision = "bf16-mixed" if self.bf16 else "32"
        keep_freed_memory()
        self.offset = math.log(problem.negative_rate)

        train, prior = problem.train, problem.prior
        positives = np.count_nonzero(train["label"])
        rows = positives + (len(train) - positives) * problem.negative_rate  # in an epoch
        rate = train.mean("label")
        counts = problem.counts + prior.counts if prior else problem.counts
        new_share = len(train) / (len(train) + prior.rows) if prior else 1
        # A refit keeps its batch size, since the epochs that suit one size overfit with the next.
        self.batch_size = problem.batch_size or default_batch_size(rows / problem.growth / new_share)
        self.steps_per_epoch = math.ceil(rows / self.batch_size / _BATCHES_AT_ONCE)
        by_kernels = device == "cpu" and not self.bf16 and suits_mlp(model.table, self.dense)
        self.small_steps = by_kernels and self.batch_size * model.layout.fields * model.table.shape[1] <= _SMALL_STEP
        self.forgetting = Forgetting(model.layout, counts, forget)
        penalty = l2 * np.maximum(counts * rows / len(train), 1) ** l2_power
        self.anchor = Anchor(model, problem, rate) if prior else None
        if prior and self.anchor:
            penalty += self.anchor.curvature * prior.counts
            # All earlier rows bear on the dense layers, which therefore move only by the new rows' share.
            self.lr, self.weight_decay, table_lr = lr * new_share, 0, table_lr * _CATCH_UP
        else:
            nn.init.constant_(model.bias, math.log(rate / (1 - rate)) - self.offset)
        self.rows = RowOptimizer(model.layout, table_lr, (penalty / rows).astype(np.float32))
        self.smoothing = smoothing.Smoothing(model.layout, counts, smooth) if smooth and model.layout.numeric else None

        self.steps = self.averaged_steps = 0
        self.means = nn.ParameterList(nn.Parameter(p.detach().clone(), requires_grad=False) for p in model.parameters())
        # Averaging reads the whole table, so a larger table is read less often, at the same cost for each step.
        self.average_every = max(8, math.ceil(2 * len(penalty) / (self.batch_size * model.layout.fields)))
        self.losses: list[Tensor] = []
        self.looked_up: list[Lookup] = []  # in this step
        self.items_looked_up: list[Lookup] = []
        model.training_lookup, model.training_item_lookup = self._lookup, self._lookup_items
        self._compile_off_the_clock()

    @staticmethod
    def _build_lazy_layers(model: Network, problem: Problem) -> None:
        model.eval().score_batch(problem.train.batch()[:2])

    def _compile_off_the_clock(self) -> None:
        logits = self.model(torch.tensor(self.model.inputs(self.problem.train.batch()[:2])))
        (0 * logits.sum()).backward()  # zeros reach the sparse products
        require(self.looked_up, f"{type(self.model).__name__}.forward must read the table through self.embed(ids).")
        ids, f = self.looked_up[0]
        self.rows.step(self.model.table, ids[:0], f.detach()[:0], 0)
        self.looked_up, self.items_looked_up = [], []
        self.model.zero_grad()

    def _lookup(self, ids: Tensor) -> Tensor:
        ids = ids.to(torch.int32).contiguous()
        f = self.rows.lookup(self.model.table, ids, self.steps).requires_grad_()
        self.looked_up.append((ids, f))
        return f if self.anchor is None else f + self.anchor(ids)

    def _lookup_items(self, ids: Tensor) -> Tensor:
        flat = ids.to(torch.int32).flatten().contiguous()
        rows = self.rows.lookup_items(self.model.table, flat, self.steps).requires_grad_()
        self.items_looked_up.append((flat, rows))
        return (rows if self.anchor is None else rows + self.anchor.table[flat]).unflatten(0, ids.shape)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return AdamW(self.dense, self.lr, self.weight_decay)

    def batches(self) -> Iterator[list[Step]]:
        """A Lightning step costs a third of a small batch, so it takes several, unless the trainer counts them."""
        problem, trainer, ranks = self.problem, self.trainer, self.trainer.world_size
        at_once = 1 if trainer.max_steps != -1 or isinstance(trainer.limit_train_batches, int) else _BATCHES_AT_ONCE
        shared = np.random.default_rng([problem.seed, self.epoch])
        own = np.random.default_rng([problem.seed, self.epoch, 1 + self.global_rank])
        torch.manual_seed(own.integers(2**63))
        buffers = shuffled_buffers(
            problem.train,
            self.batch_size,
            problem.negative_rate,
            shared,
            self.global_rank,
            ranks,
            self.model.reads_recent_items,
        )
        for rows, positions in buffers:
            self.forgetting(rows, own)
            steps = min(math.ceil(len(rows) * ranks / self.batch_size), len(rows))
            names = ("label", "weight") if "weight" in problem.train else ("label",)
            columns = [self._column(name, positions).tensor_split(steps) for name in names]
            cuts = pairwise(accumulate(map(len, columns[0]), initial=0))
            batches = zip((self._ids(rows[start:end]) for start, end in cuts), *columns, strict=False)
            while some := list(islice(batches, at_once)):
                yield some

    def _column(self, name: str, positions: Array) -> Tensor:
        return torch.from_numpy(self.problem.train[name][positions]).float().to(self.device)

    def _ids(self, rows: Batch) -> Tensor:
        """Padded to the longest list of the batch, on any rank."""
        width = int(rows.lengths.max(initial=1))
        if self.trainer.world_size > 1 and self.model.layout.multi:
            width = int(self.trainer.strategy.all_gather(torch.tensor(width, device=self.device)).max())
        return torch.from_numpy(self.model.inputs(rows, width)).to(self.device, non_blocking=True)

    def transfer_batch_to_device(self, batch: list[Step], *_: object) -> list[Step]:
        return batch  # it is there already

    def training_step(self, batches: list[Step]) -> None:
        model = self.model
        with tensors_on_one_thread() if self.small_steps else nullcontext():
            for batch in batches:
                self.losses.append(self._step(*batch))
                self.steps += 1
                if self.smoothing and self.steps % smoothing.EVERY == 0:
                    self.smoothing(model.table)
                if self.average and self.steps % self.average_every == 0:
                    self._update_means()
        cast(LightningOptimizer, self.optimizers()).step()  # no gradients are left, so Lightning only counts it

    def _step(self, ids: Tensor, labels: Tensor, row_weights: Tensor | None = None) -> Tensor:
        with torch.autocast(ids.device.type, torch.bfloat16, enabled=self.bf16):
            logits = self.model(ids)
        loss = functional.binary_cross_entropy_with_logits(logits.float(), labels, row_weights)
        if self.trainer.world_size == 1:
            loss.backward()
        else:
            self.manual_backward(loss)  # DDP averages the dense gradients
        items = self._gradients(self.items_looked_up) if self.items_looked_up else None
        self.rows.step(self.model.table, *self._gradients(self.looked_up), self.steps, items)
        self.trainer.optimizers[0].step()
        for weights in self.dense:
            weights.grad = None
        return loss.detach()

    def _gradients(self, looked_up: list[Lookup]) -> Lookup:
        """The ids and their gradients. Every rank gets those of all ranks, so that the tables stay the same."""
        found = [(ids, torch.zeros_like(f) if f.grad is None else f.grad) for ids, f in looked_up]
        looked_up.clear()
        ids, gradient = found[0] if len(found) == 1 else map(torch.cat, zip(*found, strict=True))
        if (ranks := self.trainer.world_size) == 1:
            return ids, gradient
        gather = self.trainer.strategy.all_gather
        return gather(ids).flatten(0, 1), gather(gradient / ranks).flatten(0, 1)

    @torch.no_grad()
    def _update_means(self) -> None:
        """Step t counts in proportion to `t^(1 / average - 1)`: the mean leans on the last `average` of the run."""
        if self.steps == self.averaged_steps:
            return
        kept = (self.averaged_steps / self.steps) ** (1 / self.average) if self.average else 0
        for mean, weight in zip(self.means, self.model.parameters(), strict=True):
            if weight is self.model.table:
                mean.mul_(kept).addcmul_(weight, self.rows.shrinkage(self.steps), value=1 - kept)
            else:
                mean.lerp_(weight, 1 - kept)
        self.averaged_steps = self.steps

    def epoch_loss(self) -> float:
        losses, self.losses = self.losses, []
        return float(self.trainer.strategy.reduce(torch.stack(losses).mean()))

    def export(self, model: Network) -> None:
        self._update_means()
        for weight, mean in zip(model.parameters(), self.means, strict=True):
            weight.data = mean.data
        if self.anchor:
            model.table.data = model.table + self.anchor.table
        for buffer, live in zip(model.buffers(), self.model.buffers(), strict=True):
            buffer.copy_(live)
        # The statistics that batch normalisation gathered belong to the live weights, not to their mean.
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(self.problem.seed)
            update_bn(self._sample_batches(), model)

    def _sample_batches(self) -> Iterator[Tensor]:
        train, rng = self.problem.train, np.random.default_rng(self.problem.seed)
        size = max(self.batch_size, 256)
        for _ in range(math.ceil(_ROWS_FOR_STATISTICS / size)):
            rows = train.batch()[rng.integers(len(train), size=size)]
            yield torch.tensor(self.model.inputs(rows), device=self.device)

    def get_extra_state(self) -> tuple[int, int]:
        return self.steps, self.averaged_steps

    def set_extra_state(self, state: tuple[int, int]) -> None:
        self.steps, self.averaged_steps = state
