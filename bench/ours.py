"""crossfield's side of the benchmarks. Each job runs in a process of its own and prints one line of JSON."""

import hashlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

import crossfield
from crossfield.system import files

Figures = dict[str, Any]


def parts(folder: str) -> list[str]:
    """Without history, since the peers make no such features."""
    return [
        "data=table",
        "data.history=false",
        *(f"data.{part}={folder}/{part}.parquet" for part in ("train", "valid", "test")),
    ]


def peak_mib() -> float:
    """Not `ru_maxrss`, which starts at the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def train(folder: str, *overrides: str) -> Figures:
    """Through `crossfield.train`, with logging and checkpoints on. The first epoch warms up, as the peers' does."""
    result = crossfield.train(*parts(folder), "fit.patience=null", *overrides)
    from mlflow import MlflowClient

    record = files.read_json(result.out / "scores" / "run.json")
    tags = MlflowClient("sqlite:///mlflow.db").get_run(result.run_id).data.tags
    rows, (stepped, ended) = record["data"]["parts"]["train"]["rows"], np.transpose(record["clock"])
    return {
        # Each epoch here includes the checkpoint of the one before.
        "epoch_rows_per_second": rows / np.diff(ended).mean() if len(ended) > 1 else None,
        "first_epoch_seconds": stepped[0],
        "curve": [[end, epoch.get("valid_rmse")] for end, epoch in zip(ended, record["history"], strict=True)],
        "precision": "bfloat16" if tags.get("precision") == "bf16-mixed" else "float32",
        "weights": hashlib.sha256((result.out / "model" / "weights.safetensors").read_bytes()).hexdigest(),
        "out": str(result.out),
    }


def predict(out: str, rows: str) -> Figures:
    """From raw rows, and from rows that are encoded already, as FuxiCTR's are."""
    model, frame = crossfield.load(out), pl.read_parquet(rows)
    model.predict(frame.head(100))
    from crossfield.data.reading.cells import numbered

    ids = model.encoder.encode(model.encoder.clean(numbered(frame, "row", 1)))
    raw, encoded = timed(model.predict, frame), timed(model.scores, ids)
    return {"raw": frame.height / raw, "encoded": frame.height / encoded}


def prepare(text: str, *overrides: str) -> Figures:
    from crossfield.config import compose
    from crossfield.data.prepare import prepare

    data = compose.run_settings([*overrides, f"data.path={text}"]).data
    return {"seconds": timed(prepare, data, Path("prepared")), "peak_mib": peak_mib()}


def factors(out: str) -> Figures:
    """Writes a factorization for `implicit`, with the item's bias as one more factor."""
    model = crossfield.load(out)
    assert model.catalogue is not None
    weights, users = model.members[0].scorer.state_dict(), model.encoder.layout.sizes[0]
    vectors, biases = weights["vectors"].numpy(), weights["biases"].numpy()
    np.save("users.npy", np.column_stack([vectors[1:users], np.ones(users - 1, np.float32)]))
    np.save("items.npy", np.column_stack([vectors[users + 1 :], biases[users + 1 :]]))
    np.savez("seen.npz", indptr=model.catalogue.seen.starts, indices=model.catalogue.seen.items)
    return {}


def top_k(out: str) -> Figures:
    model = crossfield.load(out)
    model.recommend(["0"])
    return {"seconds": timed(model.recommend), "peak_mib": peak_mib()}


def matmul(precision: str) -> Figures:
    """The best dense rate of the wide network's largest product, in torch's default library or in oneDNN."""
    import torch

    x, w = (torch.randn(rows, 1365, dtype=getattr(torch, precision)) for rows in (4096, 400))
    ways = torch.nn.functional.linear, lambda x, w: torch.ops.mkldnn._linear_pointwise(x, w, None, "none", [], "")
    return {"gflops": 2 * x.numel() * len(w) / min(timed(way, x, w) for way in ways * 20) / 1e9}


def timed(work: Any, *arguments: Any) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
