"""`crossfield train`, the Hydra app."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from crossfield import config
from crossfield.console import command, say
from crossfield.data.prepare import prepared


def main() -> None:
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that errors reach our own handler
    program = sys.argv
    options = [f"--config-dir={folder}" for folder in config.extra_folders()]
    sys.argv = [f"{program[0]} train", *options, *_overrides_last(program[2:])]

    def task(composed: DictConfig) -> None:
        sys.argv = program  # Lightning starts further ranks with it
        # A multirun goes on to its other jobs, and Hydra then says which one failed.
        with command() if HydraConfig.get().mode == RunMode.RUN else nullcontext():
            _train(composed)

    with config.plain_errors():
        hydra.main(str(config.folder()), "config", version_base="1.3")(task)()


def _overrides_last(words: list[str]) -> list[str]:
    """Hydra's parser takes overrides only in one stretch."""
    return sorted(words, key=lambda word: word not in ("-m", "--multirun"))


def _train(composed: DictConfig) -> None:
    run, job = config.to_run(config.plain(composed)), HydraConfig.get()
    if "trial" in composed:
        from crossfield.tuning.trial import run_trial

        pruner = hydra.utils.instantiate(job.sweeper.pruner)
        return run_trial(run, job.sweeper.storage, pruner, **composed.trial)

    if job.mode == RunMode.MULTIRUN and run.out and not OmegaConf.is_interpolation(composed, "out"):
        run.out = str(Path(run.out) / str(job.job.num))
    dataset = prepared(run.data)  # first, so that bad data is refused before the slow imports
    from crossfield.run import train

    result = train(run, dataset)
    if result.run_id:
        say(f"Saved in {result.out}")
