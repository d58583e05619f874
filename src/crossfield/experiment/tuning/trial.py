"""One trial, in whichever process the launcher gives it. It sees validation rows only."""

import time

import optuna
from optuna.pruners import BasePruner
from optuna.trial import TrialState

from crossfield.errors import CrossfieldError
from crossfield.experiment import tracking
from crossfield.experiment.run import Job
from crossfield.experiment.tuning.study import Trials, heartbeat, open_storage
from crossfield.settings.run import Run
from crossfield.system import owner
from crossfield.system.console import say
from crossfield.training.loop import Figures


def run_trial(run: Run, storage: str | None, pruner: BasePruner, study: str, number: int) -> None:
    """Tells the study itself, so that a kill of the sweep loses no finished trial."""
    started = time.perf_counter()
    database = open_storage(storage, run.workspace)
    shared = optuna.load_study(study_name=study, storage=database, pruner=pruner)
    trials = Trials(shared, database, run.workspace)
    if trials[number].state.is_finished():  # a launcher may retry a task that it lost
        return
    trial, job = trials.live(number), Job(run)
    trial.set_user_attr("worker", owner.this_process())
    metric = f"valid_{job.goal.metric.name}"
    best = min if shared.direction == optuna.study.StudyDirection.MINIMIZE else max
    tags = job.tags | {"kind": "trial", "mlflow.parentRunId": shared.user_attrs["run_id"], "trial": number}
    name = f"{run.model['name']}-trial{number}"

    with heartbeat(trial), job.alone(), tracking.opened(run.workspace, run.experiment) as store:
        try:
            with store.run(name, job.config, tags, resume=trial.user_attrs.get("run_id")) as live:
                trial.set_user_attr("run_id", live.id)
                live.log_data(run.data.name, job.dataset.summary)
                reported = len(trials[number].intermediate_values)

                def listen(history: list[Figures]) -> bool:
                    live.follow(history)
                    if len(history) > reported:
                        trial.report(best(epoch[metric] for epoch in history), len(history))
                    return trial.should_prune()

                _, progress = job.fitting().fit(listen)
                kept = progress.history[progress.best_epoch - 1]
                live.curves(progress.history)
                figures = {key: value for key, value in kept.items() if key.startswith("valid")}
                live.measure(figures | {"train_seconds": progress.seconds, "epochs": len(progress.history)})
                live.tag({"state": "pruned" if progress.pruned else "complete"})
                if progress.pruned:
                    live.tag({"mlflow.runName": live.name.removesuffix("-pruned") + "-pruned"})
        except tracking.TrackingError:
            raise  # the trial stays open, and resumes once the store is back
        except CrossfieldError as error:
            trials.fail(number, error)
            say(f"{name} failed: {error}")
        else:
            trial.set_user_attr("seconds", {"training": progress.seconds, "all": time.perf_counter() - started})
            shared.tell(number, *((None, TrialState.PRUNED) if progress.pruned else (kept[metric],)))
            ending = "pruned" if progress.pruned else "done"
            say(f"{name}: {ending} after epoch {len(progress.history)}, {metric} {kept[metric]:.4f}")
        job.tidy()
