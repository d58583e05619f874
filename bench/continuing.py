"""Refits and warm starts, from a folder that holds MovieLens 100K in time order: {train,valid,test}.csv."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

import crossfield
from crossfield.config import compose
from crossfield.experiment.run import Job
from crossfield.serving.model import Model

ROLES = ["data.label=click", "data.rating=rating", "data.user=user", "data.item=item", "data.time=time"]
MODELS = ["ipnn", "fm", "mf_sgd", "mf_als"]


def job(*overrides: str) -> Job:
    return Job(compose.run_settings(["data=table", *ROLES, "data.history=false", *overrides]), tracked=False)


def fit(job: Job) -> tuple[Model, int, float]:
    """The model, its best epoch, and the CPU seconds of all epochs with their validation."""
    fitting, started = job.fitting(), time.process_time()
    model, progress = fitting.fit(lambda _: None)
    seconds = time.process_time() - started
    job.tidy()
    return model, progress.best_epoch, seconds


def figures(model: Model, rows: pl.DataFrame) -> dict[str, float]:
    found = crossfield.evaluate(model, rows).row(0, named=True)
    ratio = np.mean(model.predict(rows)["click_probability"].to_numpy()) / np.mean(rows["click"].to_numpy())
    return {"auc": found["auc"], "log loss": found["log_loss"], "predicted/observed": float(ratio)}


def warm_start(folder: Path, *settings: str) -> list[dict[str, object]]:
    """The start has learned nine tenths of the training rows. All three are judged on the same later rows."""
    rows, test = pl.read_csv(folder / "train.csv"), pl.read_csv(folder / "test.csv")
    rows.head(rows.height * 9 // 10).write_csv("old.csv")
    rows.tail(rows.height // 10).write_csv("new.csv")
    common = [*settings, f"data.valid={folder}/valid.csv", f"data.test={folder}/test.csv"]
    runs = {"start": fit(job(*common, "data.train=old.csv"))}
    runs["start"][0].save("start")
    runs["retrained"] = fit(job(*common, f"data.train={folder}/train.csv"))
    runs["continued"] = fit(job(*common, "data.train=new.csv", "fit.start=start"))
    return [{"run": run, **figures(model, test), "cpu s": seconds} for run, (model, _, seconds) in runs.items()]


def refit(folder: Path, *settings: str) -> list[dict[str, object]]:
    """The log is the first nine tenths, split as usual. Both models are judged on the last tenth."""
    pl.concat(pl.read_csv(folder / f"{part}.csv") for part in ("train", "valid")).write_csv("log.csv")
    run, test = job(*settings, "data.path=log.csv"), pl.read_csv(folder / "test.csv")
    scored, epochs, _ = fit(run)
    refitted = run.refit((), epochs, scored.outputs)
    return [{"run": "as scored", **figures(scored, test)}, {"run": "refitted", **figures(refitted, test)}]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=MODELS)
    options = parser.parse_args()
    folder = options.folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for measure in (warm_start, refit):
            found = pl.DataFrame(
                {"model": model} | row
                for model in options.models
                for seed in range(options.seeds)
                for row in measure(folder, f"model={model}", f"seed={seed}")
            )
            # The median time leaves out what the first run spends on loading kernels.
            means = pl.exclude("cpu s").mean(), pl.col("^cpu s$").median(), pl.std("auc").alias("auc sd")
            with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, float_precision=4, tbl_width_chars=200):
                pl.Config.set_tbl_hide_dataframe_shape().set_tbl_hide_column_data_types()
                print(found.group_by("model", "run", maintain_order=True).agg(*means), "\n", flush=True)


if __name__ == "__main__":
    main()
