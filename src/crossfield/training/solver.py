"""What every way of fitting a model is given, and what it must offer."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from pytorch_lightning import LightningModule

from crossfield.models.base import Model
from crossfield.schema import Array, Batch


class Rows(Protocol):
    """Memory-mapped arrays by name."""

    @property
    def ids_per_row(self) -> int: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: str) -> bool: ...
    def __getitem__(self, name: str) -> Array: ...
    def batch(self) -> Batch: ...
    def blocks(self) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Problem:
    train: Rows
    counts: Array  # how often the training rows use each id
    seed: int
    batch_size: int | None
    negative_rate: float
    precision: str
    on_cpu: bool


class Solver(LightningModule):
    """Fits a model one epoch at a time. The keyword-only arguments of a subclass are its settings.

    An epoch's randomness comes from the seed and the epoch's number alone, and all else that changes is in
    `state_dict`, so a resumed run is exact.
    """

    needs: tuple[str, ...] = ()  # the roles that the data must have
    distributed = False  # whether it can run on a GPU and across processes

    def __init__(self, model: Model, problem: Problem) -> None:
        super().__init__()
        self.problem = problem
        self.epoch = 0
        self.target = "label"  # what the scores estimate
        self.plain_loss = 1.0  # about what a constant prediction loses
        self.steps_per_epoch = 1
        self.bf16 = False
        self.logit_shift: float | None = None  # set if the scores are logits already, and need no calibrator
        self._candidate = [copy.deepcopy(model).eval()]  # in a list, to keep it out of the state

    def batches(self) -> Iterator[Any]:
        """The batches of epoch `self.epoch`."""
        raise NotImplementedError

    def epoch_loss(self) -> float:
        """The mean training loss of the epoch that just ended."""
        raise NotImplementedError

    def export(self, model: Any) -> None:
        """Writes into `model` the weights that the run would give if it ended now."""
        raise NotImplementedError

    def candidate(self) -> Model:
        model = self._candidate[0].to(self.device)
        self.export(model)
        return model
