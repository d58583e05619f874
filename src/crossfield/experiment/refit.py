"""A pipeline's run, trained again on all the rows that may be used."""

from filelock import FileLock

from crossfield.experiment.record import RunFolder
from crossfield.experiment.run import Job
from crossfield.experiment.seeds import failure_of
from crossfield.serving.model import Model
from crossfield.system import cache, files
from crossfield.system.console import say
from crossfield.tasks.known import Outputs

_ONE_PROCESS = {"devices": 1, "num_nodes": 1, "strategy": "auto"}  # further ranks would each run the whole stage


def refit_on_all_rows(job: Job, finished: RunFolder) -> Model | str:
    """The model, which has no calibration yet, or why it failed. Refits are cached: an edit repeats only its own."""
    run, epochs = job.run, finished.record.best_epoch
    held_out = ("test",) if run.data.test else ()
    folder = cache.use(run.workspace, run.workspace.cache("refits") / f"{job.recipe}-{run.seed}-{epochs}")
    alone = Job(run.model_copy(update={"trainer": run.trainer | _ONE_PROCESS}), job.dataset, job.fm_out)
    with FileLock(folder.with_suffix(".lock")):
        if files.corrupt_file(folder):
            files.discard(folder)
            say(f"Refitting {job.name}")
            try:
                alone.refit(held_out, epochs, Outputs()).save(folder)
            except Exception as error:
                return failure_of(run.model["name"], error)
            alone.tidy()
    return Model.load(folder, run.workspace)
