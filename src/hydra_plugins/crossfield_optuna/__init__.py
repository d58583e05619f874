"""Optuna as a Hydra sweeper. Hydra imports every plugin at each start, so the slow imports wait until a sweep."""

import io
import math
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from itertools import product
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Override, RangeSweep, Transformer
from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf


@dataclass
class OptunaSweeper(Sweeper):
    n_trials: int
    n_jobs: int | None
    storage: str | None
    study_name: str | None
    params: DictConfig | None
    best: str | None
    sampler: DictConfig
    pruner: DictConfig  # each trial builds its own

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.master, self.loader = config, hydra_context.config_loader
        self.jobs = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments: list[str]) -> None:
        """A choice of config groups, such as `model=ipnn,opnn`, is one study for each."""
        overrides = OverridesParser.create(self.loader).parse_overrides(arguments)
        swept = [override for override in overrides if override.is_sweep_override()]
        groups = [override for override in swept if override.key_or_group in self.loader.list_groups("")]
        fixed = [str(override.input_line) for override in overrides if override not in swept]
        for choice in product(*([f"{g.get_key_element()}={v}" for v in g.sweep_string_iterator()] for g in groups)):
            self._study([*choice, *fixed], [override for override in swept if override not in groups])

    def _compose(self, overrides: list[str]) -> dict[str, Any]:
        from crossfield.config import compose

        return compose.plain(self.loader.load_sweep_config(self.master, overrides))

    def _study(self, fixed: list[str], swept: list[Override]) -> None:
        from crossfield.config import compose
        from crossfield.errors import require
        from crossfield.schema import flatten
        from crossfield.system.console import importing

        with importing():
            from crossfield.experiment.tuning.sweep import Sweep

        settings = self._compose(fixed)
        pinned = {line.partition("=")[0].lstrip("+") for line in fixed}
        listed = (
            flatten(compose.plain(self.params)) if self.params else {} if swept else settings["model"].get("search", {})
        )
        lines = [f"{key}={value}" for key, value in listed.items() if key.lstrip("+") not in pinned]
        parsed = [*OverridesParser.create().parse_overrides(lines), *swept]
        if constants := [str(override.input_line) for override in parsed if not override.is_sweep_override()]:
            fixed = [*fixed, *constants]
            settings = self._compose(fixed)
        space = {
            override.get_key_element(): _distribution(override) for override in parsed if override.is_sweep_override()
        }
        require(space, "There is nothing to sweep: set model.search or hydra.sweeper.params.")
        for key in space:
            require(key.startswith("+") or key in flatten(settings), compose.unknown_key(key, settings))
            require(not key.lstrip("+").startswith("data.split"), "Trials must share their validation rows.")
        require(self.n_trials > 0, "hydra.sweeper.n_trials must be at least 1.")

        def overrides(params: dict[str, Any]) -> list[str]:
            return [*fixed, *(f"{key}={value}" for key, value in params.items())]

        def launch(study: str, trials: Sequence[Any]) -> list[Exception | None]:
            marks = [[f"+trial.study={compose.quoted(study)}", f"+trial.number={trial.number}"] for trial in trials]
            batch = [overrides(trial.params) + mark for trial, mark in zip(trials, marks, strict=True)]
            try:
                return [_error(result) for result in self.jobs.launch(batch, initial_job_idx=trials[0].number)]
            except Exception as error:  # a worker died; the trials that it took along are recorded as failed
                return [RuntimeError(f"{type(error).__name__}: {error}")] * len(trials)

        run = compose.to_run(settings)
        Sweep(
            run=run,
            space=space,
            start=_current_point(space, flatten(run.model_dump())),
            sampler=self._sampler,
            launch=launch,
            settings_at=lambda params: self._tuned(overrides(params), list(params)),
            storage=self.storage,
            name=self.study_name,
            best=self.best,
            n_trials=self.n_trials,
            n_jobs=self._at_once(),
        ).optimize()

    def _tuned(self, overrides: list[str], swept: list[str]) -> dict[str, Any]:
        """What a tuned model's file holds: the model, changes to `fit` and `fm`, and every other swept value."""
        best, plain = self._compose(overrides), self._compose([])
        changed = {key: {k: v for k, v in best[key].items() if v != plain[key].get(k)} for key in ("fit", "fm")}
        tuned = OmegaConf.create({"model": best["model"]} | {key: values for key, values in changed.items() if values})
        for key in (key.lstrip("+") for key in swept):
            OmegaConf.update(tuned, key, OmegaConf.select(OmegaConf.create(best), key))
        return cast(dict[str, Any], OmegaConf.to_container(tuned))

    def _sampler(self, trial: int) -> Any:
        seed = self.sampler.get("seed")
        return instantiate(self.sampler, **({} if seed is None else {"seed": (seed * 100_003 + trial) % 2**32}))

    def _at_once(self) -> int:
        """As many trials as joblib has workers. Other launchers do not say, so they need `n_jobs`."""
        import joblib

        launcher = self.master.hydra.launcher
        return self.n_jobs or (joblib.effective_n_jobs(launcher.n_jobs) if "n_jobs" in launcher else 1)


def _error(result: JobReturn) -> Exception | None:
    """What a job raised. Hydra gives it only by raising it again, after a line of its own."""
    try:
        with redirect_stderr(io.StringIO()):
            _ = result.return_value
    except Exception as error:
        return error
    return None


def _current_point(space: dict[str, Any], settings: dict[str, Any]) -> dict[str, Any]:
    """The settings as they stand, spelled as the space spells them, as far as it holds them."""
    from optuna.distributions import CategoricalDistribution

    parser, point = OverridesParser.create(), {}
    for key, values in space.items():
        if key.lstrip("+") not in settings:
            continue
        current = settings[key.lstrip("+")]
        if isinstance(values, CategoricalDistribution):  # lists and null are choices in the form of text
            for choice in values.choices:
                if parser.parse_override(f"key={choice}").value() == current:
                    point[key] = choice
        elif isinstance(current, int | float) and values.low <= current <= values.high:
            steps = (current - values.low) / values.step if values.step else 0
            if math.isclose(steps, round(steps), abs_tol=1e-8):
                point[key] = type(values.low)(current)
    return point


def _distribution(override: Override) -> Any:
    """The official plugin's reading of `choice`, `range`, `interval` and `tag(log, ...)`."""
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

    sweep: Any = override.value()
    if isinstance(sweep, ChoiceSweep) or (isinstance(sweep, RangeSweep) and sweep.shuffle):
        return CategoricalDistribution(list(override.sweep_iterator(transformer=Transformer.encode)))  # type: ignore[arg-type]
    if isinstance(sweep, RangeSweep):
        start, stop, step = sweep.start, sweep.stop, sweep.step
        assert start is not None and stop is not None
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
            return IntDistribution(start, stop, step=step)
        return FloatDistribution(start, stop, step=step)
    kind = IntDistribution if isinstance(sweep.start, int) and isinstance(sweep.end, int) else FloatDistribution
    return kind(sweep.start, sweep.end, log="log" in sweep.tags)
