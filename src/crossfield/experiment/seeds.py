"""One model of the pipeline, trained once for each seed."""

import traceback
from pathlib import Path

from crossfield.data.dataset import Dataset
from crossfield.errors import CrossfieldError, SettingError, UnmetNeedError
from crossfield.experiment.record import LEFT_OUT, RunFolder
from crossfield.experiment.run import Job
from crossfield.experiment.tracking import TrackingError
from crossfield.settings.run import Run
from crossfield.system import files
from crossfield.system.console import disk_fault, say


def seed_job(run: Run, dataset: Dataset, folder: Path, after: Path) -> Job:
    """The job that writes into `folder`. If it starts from an FM, it takes the one in `after`."""
    fm = RunFolder(after / f"seed{run.seed}")
    # An FM of another size cannot be a start, so the job then trains its own.
    fits = run.fm and fm.folder.exists() and fm.record.config["model"]["dim"] == run.fm["dim"]
    changes = {"out": str(folder / f"seed{run.seed}")} | ({"fm": fm.record.config["model"]} if fits else {})
    return Job(run.model_copy(update=changes), dataset, fm.folder if fits else None)


def train_seeds(runs: list[Run], dataset: Dataset, folder: Path, after: Path) -> None:
    """A model that the data does not allow, or that fails, leaves the reason and nothing else, so that others go on."""
    jobs: list[Job] = []
    try:
        for run in runs:
            jobs.append(seed_job(run, dataset, folder, after))
            with jobs[-1].alone():
                jobs[-1].train()
    except Exception as error:
        reason = failure_of(runs[0].model["name"], error)
        files.discard(folder)
        folder.mkdir(parents=True)
        (folder / LEFT_OUT).write_text(reason, "utf-8")
        say(f"Left out: {reason}")
    for job in jobs:  # only now: DVC discards the finished seeds of a stage that is killed
        job.tidy()


def failure_of(name: str, error: Exception) -> str:
    """One line on a model's own failure. Any other is raised again, since DVC would take the stage for done."""
    if isinstance(error, SettingError | TrackingError | OSError) or disk_fault(error):
        raise error
    if isinstance(error, UnmetNeedError):
        return str(error)
    if isinstance(error, CrossfieldError):
        return f"{name} failed: {error}"
    say("".join(traceback.format_exception(error)))  # a bug in a model's code, whose author needs the place
    return f"{name} failed: {type(error).__name__}: {str(error).partition(chr(10))[0]}"
