"""Runs a solver under Lightning, with early stopping and checkpoints."""

import logging
import math
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.utilities.exceptions import MisconfigurationException, SIGTERMException
from torch.utils import serialization

from crossfield.errors import CrossfieldError, require
from crossfield.models.base import Model
from crossfield.schema import Json
from crossfield.system import files
from crossfield.system.console import progress, say
from crossfield.training.solver import Solver

Figures = dict[str, float]
Judge = Callable[[Model], tuple[float, Figures]]  # gives a merit, higher when better, and figures to record
Listener = Callable[[list[Figures]], bool | None]  # hears the history after each epoch, and returns whether to give up
_LARGE_BYTES, _WORTH_SAVING_SECONDS = 8 << 20, 3  # a large model's quick epochs cost less to redo than to save
_TRIFLE = 1e-5
_BLOWN_UP = 20  # times the loss of a constant prediction


@dataclass
class Record:
    """How a run has gone so far."""

    history: list[Figures] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    best_merit: float = -math.inf
    gained_epoch: int = 0  # the last one that was better by more than a trifle
    best_weights: dict[str, torch.Tensor] = field(default_factory=dict)
    clock: list[tuple[float, float]] = field(default_factory=list)  # seconds at each epoch's last step, and its end
    pruned: bool = False

    @property
    def seconds(self) -> float:
        return self.clock[-1][1] if self.clock else 0.0


@dataclass(frozen=True)
class Plan:
    name: str
    epochs: int
    patience: int | None  # with None, the last epoch is kept
    judge: Judge
    listener: Listener
    checkpoint: Path


def make_trainer(options: Json, distributed: bool) -> Trainer:
    """Kernels run in one process on the CPU, whatever the options say."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
    ours: Json = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    if not distributed:
        options = {key: options[key] for key in ("max_epochs", "max_time") if key in options}
        options |= {"accelerator": "cpu", "devices": 1}
    options = ours | {"max_epochs": -1} | options | {"precision": 32}  # solvers see to precision
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise CrossfieldError(f"trainer: {error}") from None


def fit(solver: Solver, trainer: Trainer, plan: Plan) -> Record:
    epochs = _Epochs(solver, plan)
    if not epochs.finished():
        trainer.callbacks.append(epochs)  # type: ignore[attr-defined]
        counter: Any = trainer.fit_loop.epoch_progress.current  # `trainer.max_epochs` counts resumed epochs too
        counter.processed = counter.completed = solver.epoch
        try:
            trainer.fit(solver, _Batches(solver, plan.name))
        except SIGTERMException:  # Lightning would exit with 0, which DVC takes as done
            raise SystemExit(128 + signal.SIGTERM) from None
        except MisconfigurationException as error:
            raise CrossfieldError(f"trainer: {error}") from None
    require(epochs.record.history, "The trainer's settings allow no epoch of training.")
    return epochs.record


@dataclass
class _Batches:
    solver: Solver
    name: str

    def __iter__(self) -> Iterator[Any]:
        label = f"{self.name}, epoch {self.solver.epoch + 1}"
        yield from progress(self.solver.batches(), label, self.solver.steps_per_epoch)


class _Epochs(Callback):
    def __init__(self, solver: Solver, plan: Plan) -> None:
        self.solver, self.plan, self.record = solver, plan, Record()
        self.optimizers: list[Json] = []
        self.last_word = time.perf_counter()
        if not files.corrupt_file(plan.checkpoint):
            self._resume(torch.load(plan.checkpoint / "state.pt", map_location="cpu", weights_only=True))
        else:
            files.discard(plan.checkpoint)

    def _resume(self, saved: Json) -> None:
        self.solver.load_state_dict(saved["solver"])
        self.record, self.optimizers = Record(**saved["record"]), saved["optimizers"]
        self.solver.epoch = len(self.record.history)
        say(f"{self.plan.name}: resuming after epoch {self.solver.epoch}")

    def finished(self) -> bool:
        done, patience = len(self.record.history), self.plan.patience
        stalled = patience is not None and done - self.record.gained_epoch >= patience
        return self.record.pruned or stalled or done >= self.plan.epochs

    def on_train_start(self, trainer: Trainer, _: LightningModule) -> None:
        for optimizer, state in zip(trainer.optimizers, self.optimizers, strict=False):
            optimizer.load_state_dict(state)
        # Ranks on machines of their own must agree on where they start.
        require(
            trainer.strategy.broadcast(self.solver.epoch) == self.solver.epoch, "Ranks must share the project folder."
        )
        self.saved = time.perf_counter()
        self.started = self.saved - self.record.seconds

    def on_train_epoch_end(self, trainer: Trainer, _: LightningModule) -> None:
        solver, plan, record = self.solver, self.plan, self.record
        loss, stepped = solver.epoch_loss(), time.perf_counter() - self.started
        candidate = solver.candidate()
        solver.epoch += 1
        diverged = (
            f"{plan.name} diverged in epoch {solver.epoch}, with a loss of {loss:.3g}; lower its rates in model.solver."
        )
        require(loss < _BLOWN_UP * solver.plain_loss, diverged)
        try:
            merit, figures = plan.judge(candidate)
        except FloatingPointError:
            raise CrossfieldError(diverged) from None
        record.history.append({"train_loss": loss, **figures})
        if merit - record.best_merit > _TRIFLE * abs(merit):
            record.gained_epoch = solver.epoch
        if plan.patience is None or merit > record.best_merit:
            record.best_epoch, record.best_merit = solver.epoch, merit
            for name, weights in candidate.state_dict().items():
                record.best_weights.setdefault(name, torch.empty_like(weights, device="cpu")).copy_(weights)
        record.clock.append((stepped, time.perf_counter() - self.started))
        record.pruned = bool(plan.listener(record.history)) and not self.finished()
        trainer.should_stop |= self.finished()
        if trainer.is_global_zero:
            self._save(trainer, candidate)
            if time.perf_counter() - self.last_word > 3:
                self.last_word = time.perf_counter()
                shown = ", ".join(f"{name} {value:.4f}" for name, value in record.history[-1].items())
                say(f"{plan.name}, epoch {solver.epoch}: {shown}")

    def _save(self, trainer: Trainer, candidate: Model) -> None:
        large = sum(weights.nbytes for weights in self.record.best_weights.values()) > _LARGE_BYTES
        if large and time.perf_counter() - self.saved < _WORTH_SAVING_SECONDS:
            return
        optimizers = [optimizer.state_dict() for optimizer in trainer.optimizers]
        record = self.record
        if record.best_epoch == self.solver.epoch:  # a network's candidate shares the solver's memory, so is saved once
            record = replace(record, best_weights=candidate.state_dict())
        state = {"solver": self.solver.state_dict(), "optimizers": optimizers, "record": vars(record)}
        with (  # the folder has checksums of its own
            files.publishing(self.plan.checkpoint) as partial,
            (partial / "state.pt").open("wb") as file,
            serialization.config.patch({"save.compute_crc32": False}),  # type: ignore[attr-defined]
        ):
            torch.save(state, file)
        self.saved = time.perf_counter()
