"""Time a network in FuxiCTR, training and batch prediction, on a folder from `generate.clicks`."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

from common import NETWORKS, parse, report

WARM_UP_STEPS = 3
RECENT_ITEMS = 20


def with_recent_items(frame: Any) -> Any:
    """The items of each user's latest clicks before the row, with 0 for none."""
    import polars as pl

    clicks = frame.with_row_index().filter(pl.col("click") == 1)
    latest = [pl.col("f1").shift(back, fill_value=0).over("f0") for back in range(RECENT_ITEMS)]
    after = clicks.select(pl.col("index") + 1, "f0", recent=pl.concat_arr(latest))
    joined = frame.with_row_index().join_asof(after, on="index", by="f0", check_sortedness=False).drop("index")
    return joined.with_columns(pl.col("recent").fill_null(pl.lit([0] * RECENT_ITEMS, after["recent"].dtype)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=NETWORKS, required=True)
    parser.add_argument("--model", default="ipnn")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--workers", type=int, default=0, help="loader processes; on two cores none is fastest")
    parser.add_argument("--predict", action="store_true", help="time prediction too")
    parser.add_argument("--bare", action="store_true", help="make the batches beforehand, off the clock")
    args = parse(parser)

    import numpy as np
    import polars as pl
    import torch
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader
    from fuxictr_models import MODELS

    hidden, batch = NETWORKS[args.shape]
    with tempfile.TemporaryDirectory() as scratch:
        feature_map = FeatureMap("bench", scratch)
        features = feature_map.features
        for name, size in json.loads((args.folder / "sizes.json").read_text()).items():
            features[name] = {"type": "categorical", "source": "", "vocab_size": size}
        if args.model == "din":
            features["recent"] = features["f1"] | {"type": "sequence", "max_len": RECENT_ITEMS, "share_embedding": "f1"}
        feature_map.labels = ["click"]
        feature_map.num_fields = feature_map.get_num_fields()
        feature_map.set_column_index()

        def loader(frame: pl.DataFrame, shuffle: bool = False) -> Any:
            path, frame = f"{scratch}/rows.npz", with_recent_items(frame) if args.model == "din" else frame
            np.savez(path, allow_pickle=False, **{column.name: column.to_numpy() for column in frame})
            return NpzDataLoader(feature_map, path, batch_size=batch, shuffle=shuffle, num_workers=args.workers)

        train = pl.read_parquet(args.folder / "train.parquet")
        valid, shuffled = loader(pl.read_parquet(args.folder / "valid.parquet")), loader(train, shuffle=True)
        torch.manual_seed(0)
        model = MODELS[args.model](feature_map, hidden, scratch, gpu=0 if args.device == "cuda" else -1)
        Path(model.model_dir).mkdir(parents=True, exist_ok=True)
        # A fit, not bare steps: it also sets up the state that `train_epoch` needs.
        model.fit(loader(train.head(WARM_UP_STEPS * batch)), validation_data=valid)
        model._eval_steps, model._total_steps = len(shuffled), 0
        batches = list(shuffled) if args.bare else shuffled

        start = time.perf_counter()
        model.train_epoch(batches)  # it reads each step's loss, so a GPU has finished too
        seconds = time.perf_counter() - start
        figures = {
            "epoch_rows_per_second": len(train) / seconds,
            "train_rows_per_second": len(train) / (seconds - model.closing_seconds),
        }
        if args.predict:
            in_order, start = loader(train), time.perf_counter()
            model.predict(in_order)
            figures["predict_rows_per_second"] = len(train) / (time.perf_counter() - start)
    report(**figures)


if __name__ == "__main__":
    main()
