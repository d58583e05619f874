"""A study that persists: its storage, and which trials to run next."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import optuna
from filelock import FileLock
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage, RDBStorage
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy.exc import SQLAlchemyError

from crossfield.errors import CrossfieldError
from crossfield.system import files, owner
from crossfield.system.console import redact
from crossfield.system.workspace import Workspace

Space = dict[str, BaseDistribution]


@cache
def open_storage(url: str | None, workspace: Workspace) -> BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = url or f"sqlite:///{workspace.home / 'optuna.db'}"
    try:
        if not url.startswith("sqlite:///"):
            return RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
        database = Path(url.removeprefix("sqlite:///"))
        with FileLock(f"{database}.lock"):
            if not database.exists():  # made aside, since a kill would leave half of the tables
                with files.writing(database) as partial:
                    partial.unlink(missing_ok=True)
                    RDBStorage(f"sqlite:///{partial}").engine.dispose()
        return RDBStorage(url, engine_kwargs={"connect_args": {"timeout": 60}})
    except (SQLAlchemyError, ImportError, ValueError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise CrossfieldError(redact(f"Cannot open the study's storage: {cause}")) from None


def handle(study: optuna.Study, number: int) -> optuna.Trial:
    """A live trial for one that was asked for earlier, perhaps by another process."""
    return optuna.Trial(study, study._storage.get_trial_id_from_study_id_trial_number(study._study_id, number))


def is_orphan(trial: FrozenTrial) -> bool:
    """Whether the sweep that started this trial was killed, and no worker goes on with it."""
    sweep, worker = (trial.user_attrs.get(key) for key in ("sweep", "worker"))
    return (not sweep or owner.is_alive(sweep) is False) and not (worker and owner.is_alive(worker))


def claim(
    study: optuna.Study,
    space: Space,
    sampler: Callable[[int], BaseSampler],
    total: int,
    at_once: int,
    workspace: Workspace,
) -> list[optuna.Trial]:
    """The next trials: those that a kill cut short, then new ones while the study has fewer than `total`."""
    with FileLock(workspace.cache("locks") / files.digest(study.study_name)):
        trials = study.get_trials(deepcopy=False)
        orphans = [trial.number for trial in trials if trial.state == TrialState.RUNNING and is_orphan(trial)]
        started = sum(trial.state != TrialState.WAITING for trial in trials)
        claimed = []
        for number in [*orphans, *range(started, total)][:at_once]:
            study.sampler = sampler(number)  # a seed for each trial, or a resumed sweep would repeat its first points
            trial = handle(study, number) if number in orphans else study.ask()
            for name, distribution in space.items():
                trial._suggest(name, distribution)
            trial.set_user_attr("sweep", owner.this_process())
            claimed.append(trial)
        return claimed
