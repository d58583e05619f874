"""Runs a Learner's epochs, with early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch.utils import serialization

from crossfield.errors import require
from crossfield.models.scorer import Scorer
from crossfield.system import files
from crossfield.system.console import say
from crossfield.training.learner import Learner

Figures = dict[str, float]
Listener = Callable[[list[Figures]], bool | None]  # hears the history after each epoch, and returns whether to give up
Validation = Callable[[Scorer], tuple[float, Figures]]  # a value, higher when better or NaN, and figures to record
_LARGE_BYTES, _WORTH_SAVING_SECONDS = 8 << 20, 3  # a large model's quick epochs cost less to redo than to save
_TRIFLE = 1e-5
_DIVERGED = 20  # times the loss of a constant prediction


@dataclass
class Progress:
    """How a run has gone so far."""

    history: list[Figures] = field(default_factory=list)
    best_epoch: int = 0  # counted from 1
    best_value: float = -math.inf
    gained_epoch: int = 0  # the last one that was better by more than a trifle
    best_state: dict[str, torch.Tensor] = field(default_factory=dict)
    clock: list[tuple[float, float]] = field(default_factory=list)  # seconds at each epoch's last step, and its end
    pruned: bool = False

    @property
    def seconds(self) -> float:
        return self.clock[-1][1] if self.clock else 0.0


@dataclass
class Loop:
    learner: Learner
    name: str
    epochs: int
    patience: int | None  # with None, the last epoch is kept
    validation: Validation | None
    listener: Listener
    checkpoint: Path
    leads: bool

    def run(self) -> Progress:
        self.progress = Progress()
        if not files.corrupt_file(self.checkpoint):
            saved = torch.load(self.checkpoint / "state.pt", map_location="cpu", weights_only=True)
            self.progress = Progress(**saved["progress"])
            self.learner.resume(saved["learner"])
            self.learner.epoch = len(self.progress.history)
            say(f"{self.name}: resuming after epoch {self.learner.epoch}")
        if not self._finished():
            self.learner.fit(self._start_clock, self._after_epoch)
        require(self.progress.history, "The trainer's settings allow no epoch of training.")
        return self.progress

    def _finished(self) -> bool:
        done = len(self.progress.history)
        stalled = self.patience is not None and done - self.progress.gained_epoch >= self.patience
        return self.progress.pruned or stalled or done >= min(self.epochs, self.learner.most_epochs)

    def _start_clock(self) -> None:
        self.saved_at = self.spoke_at = time.perf_counter()
        self.started_at = self.saved_at - self.progress.seconds

    def _after_epoch(self, loss: float | None) -> bool:
        learner, progress, stepped = self.learner, self.progress, time.perf_counter() - self.started_at
        snapshot = learner.snapshot()
        learner.epoch += 1
        value, figures = self._validate(snapshot, loss or 0)
        progress.history.append(figures if loss is None else {"train_loss": loss, **figures})
        if value - progress.best_value > _TRIFLE * abs(value):
            progress.gained_epoch = learner.epoch
        state = None
        if self.patience is None or value > progress.best_value:
            progress.best_epoch, progress.best_value, state = learner.epoch, value, snapshot.state_dict()
            for name, tensor in state.items():  # into the same memory, since a table can be large
                if name not in progress.best_state or progress.best_state[name].shape != tensor.shape:
                    progress.best_state[name] = torch.empty_like(tensor, device="cpu")
                progress.best_state[name].copy_(tensor)
        progress.clock.append((stepped, time.perf_counter() - self.started_at))
        progress.pruned = bool(self.listener(progress.history)) and not self._finished()
        if self.leads:
            # A snapshot may share the learner's memory, and is then saved once.
            self._save(replace(progress, best_state=state) if state else progress)
            self._report()
        return self._finished()

    def _validate(self, snapshot: Scorer, loss: float) -> tuple[float, Figures]:
        diverged = f"{self.name} diverged in epoch {self.learner.epoch}, with a loss of {loss:.3g}"
        diverged += "; lower its rates in model.solver."
        require(loss < _DIVERGED * self.learner.constant_loss, diverged)
        if self.validation is None:
            return 0.0, {}
        value, figures = self.validation(snapshot)
        require(not math.isnan(value), diverged)
        return value, figures

    def _save(self, progress: Progress) -> None:
        large = sum(tensor.nbytes for tensor in progress.best_state.values()) > _LARGE_BYTES
        if large and time.perf_counter() - self.saved_at < _WORTH_SAVING_SECONDS:
            return
        with (  # the folder has checksums of its own
            files.publishing(self.checkpoint) as partial,
            (partial / "state.pt").open("wb") as file,
            serialization.config.patch({"save.compute_crc32": False}),  # type: ignore[attr-defined]
        ):
            torch.save({"learner": self.learner.checkpoint(), "progress": vars(progress)}, file)
        self.saved_at = time.perf_counter()

    def _report(self) -> None:
        if time.perf_counter() - self.spoke_at > 3:
            self.spoke_at = time.perf_counter()
            shown = ", ".join(f"{name} {value:.4f}" for name, value in self.progress.history[-1].items())
            say(f"{self.name}, epoch {self.learner.epoch}: {shown}")
