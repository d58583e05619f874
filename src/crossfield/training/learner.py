"""What every way of fitting a model is given, and what it must offer."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from crossfield.data.interactions import Interactions
from crossfield.models.scorer import Scorer
from crossfield.schema import Array, Batch, Json


class Rows(Protocol):
    """Encoded rows, and memory-mapped arrays by name."""

    @property
    def ids_per_row(self) -> int: ...
    def __len__(self) -> int: ...
    def __contains__(self, name: str) -> bool: ...
    def __getitem__(self, name: str) -> Array: ...
    def get(self, name: str) -> Array | None: ...
    def mean(self, name: str) -> float: ...
    def batch(self) -> Batch: ...
    def blocks(self) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class Prior:
    """What the scorer has learned from already, in a run that continues a saved model."""

    rows: int
    counts: Array  # how often those rows used each id


@dataclass(frozen=True)
class Problem:
    train: Rows
    task: str
    target: str  # the array of `train` to fit
    counts: Array  # how often the training rows use each id
    seed: int
    batch_size: int | None
    negative_rate: float
    trainer: Json  # arguments of Lightning's Trainer
    growth: float  # for a refit: its rows over those of the fit that chose its epochs
    prior: Prior | None = None
    interactions: Interactions | None = None  # the training rows, in a ranking task


class Learner:
    """Fits a Scorer one epoch at a time. It is built as `Subclass(scorer, problem, **settings)`.

    An epoch's randomness comes from the seed and the epoch's number alone, and all else that changes is in
    `checkpoint`, so a resumed run is exact.
    """

    tasks: tuple[str, ...] = ()  # what it can learn; it takes the first that the data has
    about = ""  # follows the scorer's own words, where it has several learners
    needs: tuple[str, ...] = ()  # further roles that the data must have
    continues = False  # whether it can go on from a trained scorer, given `problem.prior`
    most_epochs = sys.maxsize  # a closed form has one

    def __init__(self, problem: Problem) -> None:
        super().__init__()
        self.problem = problem
        self.epoch = 0  # how many are done
        self.offset: float | None = 0.0  # added to a score, this gives a logit or a rating; None if nothing does
        self.constant_loss = 1.0  # about what a constant prediction loses
        self.precision = "32"
        self.notes: list[str] = []  # what a reader of the results should know

    @classmethod
    def leads(cls, trainer: Json) -> bool:
        """Whether this process is the one that writes, of those that train together."""
        return True

    def fit(self, on_start: Callable[[], None], after_epoch: Callable[[float | None], bool]) -> None:
        """Trains until `after_epoch`, which takes the epoch's mean loss, returns True."""
        on_start()
        while not after_epoch(self.train_epoch()):
            pass

    def train_epoch(self) -> float | None:
        """Trains epoch `self.epoch`, and returns its mean loss if it has one."""
        raise NotImplementedError

    def snapshot(self) -> Scorer:
        """The model that the run would give if it ended now. It holds until the next epoch starts."""
        raise NotImplementedError

    def validation_scores(self, snapshot: Scorer, valid: Rows) -> Array:
        return score_rows(snapshot, valid)

    def checkpoint(self) -> Json:
        """Tensors and plain values."""
        raise NotImplementedError

    def resume(self, checkpoint: Json) -> None:
        raise NotImplementedError


def score_rows(scorer: Scorer, rows: Rows) -> Array:
    return np.concatenate([scorer.score_batch(block) for block in rows.blocks()])
