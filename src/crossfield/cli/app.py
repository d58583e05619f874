"""`crossfield train`, the Hydra app."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from crossfield.cli.outdated import require_upgraded
from crossfield.config import compose
from crossfield.data.prepare import prepared
from crossfield.system import cache
from crossfield.system.console import command, importing, say


class PrivateRay(Callback):
    """Left alone, a local Ray listens on every interface and asks cloud metadata addresses where it is."""

    def on_multirun_start(self, config: DictConfig, **_: object) -> None:
        launcher = config.hydra.launcher
        if (
            not launcher._target_.endswith(".RayLauncher")
            or launcher.ray.init.get("address")
            or os.getenv("RAY_ADDRESS")
        ):
            return
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system, this means loopback only
        import ray
        from ray._private.node import Node

        # Even with the dashboard and usage statistics off, Ray starts this server, whose one job is those requests.
        if not hasattr(Node, "start_api_server"):
            sys.exit("error: this version of Ray cannot be kept private; start it yourself and set RAY_ADDRESS.")
        Node.start_api_server = lambda node, **_: setattr(node, "_webui_url", "")
        options = {key: value for key, value in launcher.ray.init.items() if key != "address"}
        ray.init(**{"address": "local", "include_dashboard": False, "object_store_memory": 100 << 20} | options)


def main() -> None:
    require_upgraded()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach our own handler
    program = sys.argv
    options = [f"--config-dir={folder}" for folder in compose.extra_folders()]
    sys.argv = [f"{program[0]} train", *options, *map(compose.with_quotes, _overrides_last(program[2:]))]

    def task(composed: DictConfig) -> None:
        sys.argv = program  # Lightning starts further ranks with it
        # A multirun goes on to its other jobs, and Hydra then says which one failed.
        with command() if HydraConfig.get().mode == RunMode.RUN else nullcontext():
            _train(composed)

    with compose.plain_errors():
        hydra.main(str(compose.folder()), "config", version_base="1.3")(task)()


def _overrides_last(words: list[str]) -> list[str]:
    """Hydra's parser takes overrides only in one stretch."""
    return sorted(words, key=lambda word: word not in ("-m", "--multirun"))


def _train(composed: DictConfig) -> None:
    run, job = compose.to_run(compose.plain(composed)), HydraConfig.get()
    if "trial" in composed:
        with importing():
            from crossfield.experiment.tuning.trial import run_trial

        pruner = hydra.utils.instantiate(job.sweeper.pruner)
        return run_trial(run, job.sweeper.storage, pruner, **composed.trial)

    if job.mode == RunMode.MULTIRUN and run.out and not OmegaConf.is_interpolation(composed, "out"):
        run.out = str(Path(run.out) / str(job.job.num))
    # First, so that bad data is refused before the slow imports.
    dataset = None if run.fit.start else prepared(run.data, run.workspace)
    with importing():
        from crossfield.experiment.goal import goal_of
        from crossfield.experiment.run import train

        goal_of(run)  # imports the learner, and so Lightning
    result = train(run, dataset)
    if result.run_id:
        say(f"Saved in {result.out}")
        cache.prune(run.workspace, compose.project(compose.plain(composed)).cache_gib)
