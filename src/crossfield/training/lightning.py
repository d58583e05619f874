"""A Learner whose epochs run under Lightning's Trainer."""

import copy
import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException

from crossfield.errors import SettingError, require
from crossfield.models.base import TorchScorer
from crossfield.models.scorer import Scorer
from crossfield.schema import Array, Json
from crossfield.system.console import progress
from crossfield.training.learner import Learner, Problem, Rows

_OUR_JOBS = ("logger", "enable_checkpointing", "enable_model_summary", "enable_progress_bar")


class LightningLearner(Learner, LightningModule):
    """A subclass writes `batches`, `training_step`, `epoch_loss` and `export`."""

    distributed = False  # whether it can run on a GPU and across processes

    def __init__(self, model: TorchScorer, problem: Problem) -> None:
        super().__init__(problem)
        self.runner = self.make_trainer(problem.trainer)
        self.steps_per_epoch = 1
        self._snapshot = [copy.deepcopy(model).eval()]  # in a list, to keep it out of the state
        self._optimizer_states: list[Json] = []

    def batches(self) -> Iterator[Any]:
        """The batches of epoch `self.epoch`."""
        raise NotImplementedError

    def epoch_loss(self) -> float:
        """The mean training loss of the epoch that just ended."""
        raise NotImplementedError

    def export(self, model: Any) -> None:
        """Writes into `model` the weights that the run would give if it ended now."""
        raise NotImplementedError

    @classmethod
    def make_trainer(cls, options: Json) -> Trainer:
        if not cls.distributed:
            options = {key: options[key] for key in ("max_epochs", "max_time") if key in options}
            options |= {"accelerator": "cpu", "devices": 1}
        defaults: Json = dict.fromkeys(_OUR_JOBS, False) | {"max_epochs": -1}
        if (options.get("devices"), options.get("num_nodes", 1), options.get("strategy", "auto")) == (1, 1, "auto"):
            defaults["plugins"] = [LightningEnvironment()]  # one process, whatever cluster it finds itself in
        try:
            with _quiet():
                arguments: Json = {**defaults, **options, "precision": 32}  # learners see to precision
                return Trainer(**arguments)
        except (MisconfigurationException, RuntimeError, TypeError, ValueError) as error:
            raise SettingError(f"trainer: {error}") from None

    @classmethod
    def leads(cls, trainer: Json) -> bool:
        return cls.make_trainer(trainer).is_global_zero

    def fit(self, on_start: Callable[[], None], after_epoch: Callable[[float], bool]) -> None:
        def start(trainer: Trainer, _: LightningModule) -> None:
            for optimizer, state in zip(trainer.optimizers, self._optimizer_states, strict=False):
                optimizer.load_state_dict(state)
            # Ranks on machines of their own must agree on where they start.
            require(trainer.strategy.broadcast(self.epoch) == self.epoch, "Ranks must share the project folder.")
            on_start()

        def end_epoch(trainer: Trainer, _: LightningModule) -> None:
            trainer.should_stop |= after_epoch(self.epoch_loss())

        runner: Any = self.runner
        runner.callbacks.append(LambdaCallback(on_train_start=start, on_train_epoch_end=end_epoch))
        counter = runner.fit_loop.epoch_progress.current  # `trainer.max_epochs` counts resumed epochs too
        counter.processed = counter.completed = self.epoch
        try:
            with _quiet():
                runner.fit(self.train(), _Batches(self))
        except SIGTERMException:  # Lightning would exit with 0, which DVC takes as done
            raise SystemExit(128 + signal.SIGTERM) from None
        except MisconfigurationException as error:
            raise SettingError(f"trainer: {error}") from None

    def snapshot(self) -> Scorer:
        model = self._snapshot[0].to(self.device)
        self.export(model)
        return model

    def validation_scores(self, snapshot: Scorer, valid: Rows) -> Array:
        """Ranks take turns at the blocks and then add up, which is exact, since the others leave zeros."""
        rank, ranks = self.runner.global_rank, self.runner.world_size
        blocks = [
            snapshot.score_batch(block) if n % ranks == rank else np.zeros(len(block), np.float32)
            for n, block in enumerate(valid.blocks())
        ]
        scores = torch.from_numpy(np.concatenate(blocks)).to(self.device)
        return self.runner.strategy.reduce(scores, reduce_op="sum").cpu().numpy()

    def checkpoint(self) -> Json:
        return {"module": self.state_dict(), "optimizers": [each.state_dict() for each in self.runner.optimizers]}

    def resume(self, checkpoint: Json) -> None:
        self.load_state_dict(checkpoint["module"])
        self._optimizer_states = checkpoint["optimizers"]


@dataclass
class _Batches:
    learner: LightningLearner

    def __iter__(self) -> Iterator[Any]:
        yield from progress(self.learner.batches(), f"epoch {self.learner.epoch + 1}", self.learner.steps_per_epoch)


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences Lightning's advice, and leaves the caller's warnings and loggers as they were."""
    loggers = [logging.getLogger(name) for name in ("pytorch_lightning", "lightning_fabric")]
    levels = [logger.level for logger in loggers]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
