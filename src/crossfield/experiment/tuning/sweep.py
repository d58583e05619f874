"""A whole sweep: its trials, its parent run in MLflow, and its best settings."""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
import yaml
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from crossfield.errors import require
from crossfield.experiment.run import Job, fitting, tracking
from crossfield.experiment.tuning.study import Space, claim, handle, open_storage
from crossfield.schema import Json, flatten
from crossfield.settings.run import Run
from crossfield.system import files, owner
from crossfield.system.console import redact, say

Launch = Callable[[str, list[optuna.Trial]], list[str | None]]  # runs trials of a study, and gives each one's error


@dataclass
class Sweep:
    run: Run  # the settings that stay fixed
    space: Space
    sampler: Callable[[int], BaseSampler]
    storage: str | None
    name: str | None
    n_trials: int
    n_jobs: int

    def optimize(self, launch: Launch) -> optuna.Study:
        job = Job(self.run)  # prepares the data, once for all trials
        metric = fitting.objective(self.run)
        space = {name: optuna.distributions.distribution_to_json(values) for name, values in self.space.items()}
        identity = files.digest(job.recipe, self.run.seed, space)[:10]
        study = optuna.create_study(
            storage=open_storage(self.storage, self.run.workspace),
            study_name=self.name or f"{self.run.model['name']}-{self.run.data.name}-{identity}",
            direction="minimize" if metric == "rmse" else "maximize",
            load_if_exists=True,
        )
        same = study.user_attrs.get("identity", identity) == identity
        require(same, f"The study '{study.study_name}' has other data, settings or another space; choose another name.")
        study.set_user_attr("identity", identity)
        if not study.trials:  # the settings as they stand go first, so that the best is never worse than they are
            current = flatten(job.config)
            study.enqueue_trial({key: current[key] for key in self.space if _allows(self.space[key], current.get(key))})

        config = job.config | {"search": {name: str(values) for name, values in self.space.items()}}
        tags = job.tags | {"kind": "sweep", "study": study.study_name}
        name, resume = f"sweep-{self.run.model['name']}-{self.run.data.name}", study.user_attrs.get("run_id")
        with (
            tracking.opened(self.run.workspace, self.run.experiment) as store,
            store.run(name, config, tags, resume) as parent,
        ):
            study.set_user_attr("run_id", parent.id)
            self._run_trials(study, launch)
            states = [trial.state for trial in study.trials]
            errors = dict.fromkeys(trial.user_attrs["error"] for trial in study.trials if "error" in trial.user_attrs)
            require(TrialState.COMPLETE in states, f"No trial of {len(states)} finished. {' '.join(list(errors)[:3])}")
            counts = {state: states.count(TrialState[state.upper()]) for state in ("complete", "pruned", "fail")}
            parent.measure({f"valid_{metric}": study.best_value} | {f"trials_{key}": n for key, n in counts.items()})
            parent.tag({f"best.{name}": value for name, value in study.best_params.items()})
            _log_plots(study, parent)
        say("{}: {complete} trials complete, {pruned} pruned, {fail} failed.".format(study.study_name, **counts))
        say(f"Best validation {metric}: {study.best_value:.4f}, in trial {study.best_trial.number}.")
        return study

    def _run_trials(self, study: optuna.Study, launch: Launch) -> None:
        while True:
            trials = claim(study, self.space, self.sampler, self.n_trials, self.n_jobs, self.run.workspace)
            if not trials:
                running = study.get_trials(states=[TrialState.RUNNING])
                owners = [trial.user_attrs.get(key) for trial in running for key in ("sweep", "worker")]
                if not any(owner.is_alive(name) for name in owners if name):
                    return
                time.sleep(1)  # another sweep on this machine is finishing the last trials
                continue
            for trial, error in zip(trials, launch(study.study_name, trials), strict=True):
                if not study.get_trials(deepcopy=False)[trial.number].state.is_finished():
                    handle(study, trial.number).set_user_attr("error", redact(str(error)))
                    study.tell(trial.number, state=TrialState.FAIL)
                    say(f"Trial {trial.number} failed: {error}")

    def write_best(self, study: optuna.Study, settings: Json, path: str | None) -> None:
        """`settings` become a model's config file, which can carry `fit` and `fm` too."""
        name = self.run.model["name"].removesuffix("_tuned") + "_tuned"
        file = Path(path) if path else self.run.workspace.root / "conf" / "model" / f"{name}.yaml"
        settings["model"]["name"] = file.stem
        header = f"# @package _global_\n# Trial {study.best_trial.number} of the study {study.study_name}.\n"
        with files.writing(file) as partial:
            partial.write_text(header + yaml.safe_dump(settings, sort_keys=False), "utf-8")
        with tracking.opened(self.run.workspace, self.run.experiment) as store:
            tracking.LiveRun(store.client, study.user_attrs["run_id"]).upload(file)
        if not path:
            say(f"Wrote {file}. Use it with `crossfield train model={name}`, or list {name} in conf/pipeline.yaml.")


def _allows(values: BaseDistribution, value: Any) -> bool:
    try:
        return value is not None and values._contains(values.to_internal_repr(value))
    except ValueError:
        return False


def _log_plots(study: optuna.Study, parent: tracking.LiveRun) -> None:
    from optuna import visualization

    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        plots = {"history": visualization.plot_optimization_history(study)}
        if len({trial.value for trial in study.get_trials(states=[TrialState.COMPLETE])}) > 1:
            plots["importance"] = visualization.plot_param_importances(study)
        for name, plot in plots.items():
            plot.write_html(Path(folder) / f"{name}.html", config={"displayModeBar": False})
            parent.upload(Path(folder) / f"{name}.html")
