"""A whole sweep: its trials, its parent run in MLflow, and its best settings."""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import optuna
import yaml
from optuna.samplers import BaseSampler
from optuna.study import StudyDirection
from optuna.trial import TrialState

from crossfield.errors import require
from crossfield.experiment import tracking
from crossfield.experiment.run import Job
from crossfield.experiment.tuning import released
from crossfield.experiment.tuning.study import SILENCE_SECONDS, Space, Trials, heartbeat, open_storage
from crossfield.schema import Json
from crossfield.settings.run import Run
from crossfield.system import files
from crossfield.system.console import say

_PATIENCE_SECONDS = 600  # with a tracking server that is away
_RETRY_SECONDS = 3


@dataclass
class Sweep:
    run: Run  # the settings that stay fixed
    space: Space
    start: Json  # the first trial: the settings as they stand, so that the best is never worse than they are
    sampler: Callable[[int], BaseSampler]
    launch: Callable[[str, list[optuna.Trial]], list[Exception | None]]  # runs a study's trials; gives their errors
    settings_at: Callable[[Json], Json]  # a trial's values as the contents of a model's config file
    storage: str | None
    name: str | None
    best: str | None  # where the best settings go
    n_trials: int
    n_jobs: int

    def optimize(self) -> None:
        self._require_one_process()
        job = Job(self.run)  # prepares the data, once for all trials
        with tracking.opened(self.run.workspace, self.run.experiment) as store:
            trials = self._open_study(job, store)
        deadlines: dict[int, float] = {}  # by the count of finished trials, so that progress renews the patience
        while True:
            try:
                return self._run_tracked(job, trials)
            except tracking.StoreAwayError as error:
                done = sum(trial.state.is_finished() for trial in trials.study.get_trials(deepcopy=False))
                if done not in deadlines:
                    deadlines[done] = time.monotonic() + _PATIENCE_SECONDS
                    say(f"{error}\nWaiting up to {_PATIENCE_SECONDS // 60} minutes for MLflow.")
                require(time.monotonic() < deadlines[done], f"{error}\nThe same command continues the sweep.")
                time.sleep(_RETRY_SECONDS)

    def _require_one_process(self) -> None:
        """Every rank would run the sweep, claim a trial of its own, and share gradients with the others."""
        trainer = self.run.trainer
        devices = trainer.get("devices", 1)
        one_device = len(devices) == 1 if isinstance(devices, list) else str(devices) == "1"
        one_device |= devices == "auto" and trainer.get("accelerator") == "cpu"
        plain = trainer.get("strategy", "auto") in ("auto", "single_device") and trainer.get("num_nodes", 1) == 1
        swept = {key.lstrip("+") for key in self.space} & {"trainer.strategy", "trainer.devices", "trainer.num_nodes"}
        require(
            one_device and plain and not swept,
            "A sweep trains each trial in one process, so it cannot use trainer=ddp or several devices. "
            "To run trials side by side, use hydra/launcher=joblib, ray or slurm.",
        )

    def _config(self, job: Job) -> Json:
        return job.config | {"search": {name: str(values) for name, values in self.space.items()}}

    def _open_study(self, job: Job, store: tracking.Store) -> Trials:
        metric = job.goal.metric.name
        direction = StudyDirection.MAXIMIZE if job.goal.metric.higher_is_better else StudyDirection.MINIMIZE
        space = {name: optuna.distributions.distribution_to_json(values) for name, values in self.space.items()}
        identity = files.digest(job.recipe, self.run.seed, space)[:10]
        name = self.name or f"{self.run.model['name']}-{self.run.data.name}-{identity}"
        storage = open_storage(self.storage, self.run.workspace)
        study = optuna.create_study(storage=storage, study_name=name, direction=direction, load_if_exists=True)

        known, difference = study.user_attrs, None
        if "identity" in known and "metric" not in known:  # the first release did not record the metric
            difference = released.difference(store, study, self._config(job), self.run.data, metric)
        elif known.get("identity", identity) != identity or study.direction != direction:
            difference = "it has other data, settings, code or another space"
        require(not difference, f"The study '{name}' cannot go on: {difference}. Choose another name.")
        study.set_user_attr("metric", metric)
        study.set_user_attr("identity", identity)
        if not study.trials:
            study.enqueue_trial(self.start)
        return Trials(study, storage, self.run.workspace)

    def _run_tracked(self, job: Job, trials: Trials) -> None:
        """Does whatever is left to do, under the parent run. After a tracking error it can be called again."""
        study, metric = trials.study, job.goal.metric.name
        name = f"sweep-{self.run.model['name']}-{self.run.data.name}"
        tags = job.tags | {"kind": "sweep", "study": study.study_name}
        with (
            tracking.opened(self.run.workspace, self.run.experiment) as store,
            store.run(name, self._config(job), tags, study.user_attrs.get("run_id")) as parent,
        ):
            study.set_user_attr("run_id", parent.id)
            parent.log_data(self.run.data.name, job.dataset.summary)
            self._run_trials(trials)
            states = [trial.state for trial in study.trials]
            errors = dict.fromkeys(trial.user_attrs["error"] for trial in study.trials if "error" in trial.user_attrs)
            require(TrialState.COMPLETE in states, f"No trial of {len(states)} finished. {' '.join(list(errors)[:3])}")
            file = self._write_best(study)
            counts = {state: states.count(TrialState[state.upper()]) for state in ("complete", "pruned", "fail")}
            parent.measure({f"valid_{metric}": study.best_value} | {f"trials_{key}": n for key, n in counts.items()})
            parent.tag({f"best.{key.lstrip('+')}": value for key, value in study.best_params.items()})
            parent.upload(file)
            _log_plots(study, parent)
        say("{}: {complete} trials complete, {pruned} pruned, {fail} failed.".format(study.study_name, **counts))
        say(f"Best validation {metric}: {study.best_value:.4f}, in trial {study.best_trial.number}.")
        if not self.best:
            tuned = file.stem
            say(f"Wrote {file}. Use it with `crossfield train model={tuned}`, or list {tuned} in conf/pipeline.yaml.")

    def _run_trials(self, trials: Trials) -> None:
        waiting = False
        while True:
            if claimed := trials.claim(self.space, self.sampler, self.n_trials, self.n_jobs):
                self._run_batch(trials, claimed)
            elif not trials.running():
                return
            else:
                if not waiting:
                    say(f"Waiting for another sweep's trials. One that is silent for {SILENCE_SECONDS} s resumes here.")
                waiting = True
                time.sleep(1)

    def _run_batch(self, trials: Trials, claimed: list[optuna.Trial]) -> None:
        with heartbeat(*claimed):
            errors = self.launch(trials.study.study_name, claimed)
        untracked = None
        for trial, error in zip(claimed, errors, strict=True):
            if trials[trial.number].state.is_finished():
                continue
            if isinstance(error, tracking.TrackingError):  # no fault of the trial's settings
                trials.release(trial.number)
                untracked = error
            else:
                trials.fail(trial.number, error)
                say(f"Trial {trial.number} failed: {error}")
        if untracked:
            raise untracked

    def _write_best(self, study: optuna.Study) -> Path:
        name = self.run.model["name"].removesuffix("_tuned") + "_tuned"
        file = Path(self.best) if self.best else self.run.workspace.root / "conf" / "model" / f"{name}.yaml"
        settings = self.settings_at(study.best_params)
        settings["model"]["name"] = file.stem
        header = f"# @package _global_\n# Trial {study.best_trial.number} of the study {study.study_name!r}.\n"
        with files.writing(file) as partial:
            partial.write_text(header + yaml.safe_dump(settings, sort_keys=False), "utf-8")
        return file


def _log_plots(study: optuna.Study, parent: tracking.LiveRun) -> None:
    from optuna import visualization

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plots = {"history": visualization.plot_optimization_history(study)}
        if len({trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}) > 1:
            plots["importance"] = visualization.plot_param_importances(study)
        for name, plot in plots.items():
            plot.write_html(Path(folder) / f"{name}.html", config={"displayModeBar": False})
            parent.upload(Path(folder) / f"{name}.html")
