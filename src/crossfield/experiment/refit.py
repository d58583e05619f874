"""A pipeline's run, trained again on all the rows that may be used."""

from pathlib import Path

from crossfield.experiment.record import RunFolder
from crossfield.experiment.run import Job
from crossfield.experiment.seeds import failure_of
from crossfield.serving.model import Model
from crossfield.system import cache
from crossfield.system.console import say
from crossfield.tasks.known import Outputs

_ONE_PROCESS = {"devices": 1, "num_nodes": 1, "strategy": "auto"}  # further ranks would each run the whole stage


def refit_on_all_rows(job: Job, finished: RunFolder) -> Model | str:
    """The model, which has no calibration yet, or why it failed. Refits are cached: an edit repeats only its own."""
    run, epochs = job.run, finished.record.best_epoch
    held_out = ("test",) if run.data.test else ()
    alone = Job(run.model_copy(update={"trainer": run.trainer | _ONE_PROCESS}), job.dataset, job.fm_out)

    def refit(folder: Path) -> None:
        say(f"Refitting {job.name}")
        alone.refit(held_out, epochs, Outputs()).save(folder)
        alone.tidy()

    try:
        folder = cache.made(run.workspace, "refits", f"{job.recipe}-{run.seed}-{epochs}", refit)
    except Exception as error:
        return failure_of(run.model["name"], error)
    return Model.load(folder, run.workspace)
