"""A study that persists: its storage, and which trials to run next."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import cache

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.exceptions import OptunaError
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from crossfield.errors import CrossfieldError
from crossfield.system import files, owner, sqlite
from crossfield.system.console import redact
from crossfield.system.workspace import Workspace

Space = dict[str, BaseDistribution]

# Optuna's own heartbeats work only inside `Study.optimize`, and fail a silent trial where ours resumes.
_HEARTBEAT_SECONDS = 10
SILENCE_SECONDS = 60  # after which a trial on another machine counts as cut short


@cache
def open_storage(url: str | None, workspace: Workspace) -> BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        url, database = sqlite.locate(url or sqlite.url_of(workspace.home / "optuna.db"), workspace)
        if database is None:
            return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
        with FileLock(f"{database}.lock"):
            if not database.exists():  # made aside, since a kill would leave half of the tables
                with files.writing(database) as partial:
                    partial.unlink(missing_ok=True)
                    RDBStorage(sqlite.url_of(partial)).engine.dispose()
        return RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    except (SQLAlchemyError, ImportError, ValueError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise CrossfieldError(redact(f"Cannot open the study's storage: {cause}")) from None


@dataclass
class Trials:
    """A study's trials, which several sweeps and their workers may share."""

    study: optuna.Study
    storage: BaseStorage
    workspace: Workspace

    def __getitem__(self, number: int) -> FrozenTrial:
        return self.study.get_trials(deepcopy=False)[number]

    def live(self, number: int) -> optuna.Trial:
        """A trial that was asked for earlier, perhaps by another process, in the form that takes reports."""
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return optuna.Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def running(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING])

    def claim(
        self, space: Space, sampler: Callable[[int], BaseSampler], total: int, at_once: int
    ) -> list[optuna.Trial]:
        """The next trials: those that were cut short, then new ones while the study has fewer than `total`."""
        with FileLock(self.workspace.cache("locks") / files.digest(self.study.study_name)):
            orphans = [trial.number for trial in self.running() if _is_orphan(trial)]
            started = sum(trial.state != TrialState.WAITING for trial in self.study.get_trials(deepcopy=False))
            claimed = []
            for number in [*orphans, *range(started, total)][:at_once]:
                self.study.sampler = sampler(number)  # a seed for each, or a resumed sweep repeats its first points
                trial = self.live(number) if number in orphans else self.study.ask()
                trial.set_user_attr("heartbeat", time.time())
                trial.set_user_attr("sweep", owner.this_process())
                for name, values in space.items():
                    _suggest(trial, name, values)
                claimed.append(trial)
            return claimed

    def release(self, number: int) -> None:
        """Gives up an unfinished trial, for the next claim to take."""
        for role in ("worker", "sweep"):
            self.live(number).set_user_attr(role, None)

    def fail(self, number: int, error: object) -> None:
        self.live(number).set_user_attr("error", redact(str(error)))
        self.study.tell(number, state=TrialState.FAIL)


def heartbeat(*trials: optuna.Trial) -> AbstractContextManager[None]:
    """Shows other machines that these trials are being worked on, while the block runs."""

    def beat() -> None:
        for trial in trials:
            with suppress(OptunaError, SQLAlchemyError):  # it has finished, or the storage is busy
                trial.set_user_attr("heartbeat", time.time())

    return owner.heartbeat(beat, _HEARTBEAT_SECONDS)


def _is_orphan(trial: FrozenTrial) -> bool:
    """Whether the sweep that started this trial is gone, and no worker goes on with it."""
    alive = [owner.is_alive(name) for role in ("sweep", "worker") if (name := trial.user_attrs.get(role))]
    silent = time.time() - trial.user_attrs.get("heartbeat", 0) > SILENCE_SECONDS
    return not any(alive) and (None not in alive or silent)


def _suggest(trial: optuna.Trial, name: str, values: BaseDistribution) -> None:
    """Draws a value unless the trial has one. `ask` could draw a new trial's, but not those that a kill left out."""
    match values:
        case CategoricalDistribution():
            trial.suggest_categorical(name, values.choices)
        case IntDistribution():
            trial.suggest_int(name, values.low, values.high, step=values.step, log=values.log)
        case FloatDistribution():
            trial.suggest_float(name, values.low, values.high, step=values.step, log=values.log)
