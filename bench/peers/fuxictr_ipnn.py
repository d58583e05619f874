"""Time FuxiCTR's pairwise IPNN, training and batch prediction, on a folder from `generate.clicks`."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

from common import EMBEDDING_DIM, NETWORKS, parse, report

WARM_UP_STEPS = 3


def build(feature_map: Any, hidden: list[int], scratch: str) -> Any:
    """Assemble an IPNN from FuxiCTR's layers and training loop, because its wheel ships no PNN."""
    import torch
    from fuxictr.pytorch.layers import FeatureEmbedding, InnerProductInteraction, MLP_Block
    from fuxictr.pytorch.models import BaseModel

    class IPNN(BaseModel):
        def __init__(self) -> None:
            super().__init__(feature_map, verbose=0, model_root=scratch, metrics=["AUC"])
            fields = feature_map.num_fields
            self.embed = FeatureEmbedding(feature_map, EMBEDDING_DIM)
            self.products = InnerProductInteraction(fields, output="inner_product")
            width = fields * EMBEDDING_DIM + self.products.interaction_units
            self.head = MLP_Block(width, hidden, output_dim=1, output_activation=self.output_activation)
            self.compile("adam", "binary_crossentropy", 1e-3)
            self.reset_parameters()
            self.closing_seconds = 0.0

        def forward(self, batch: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
            vectors = self.embed(self.get_inputs(batch))
            return {"y_pred": self.head(torch.cat([vectors.flatten(1), self.products(vectors)], dim=1))}

        def eval_step(self) -> None:
            # Validation and the checkpoint are timed apart: in a short epoch they would weigh too much.
            start = time.perf_counter()
            super().eval_step()
            self.closing_seconds = time.perf_counter() - start

    torch.manual_seed(0)
    model = IPNN()
    Path(model.model_dir).mkdir(parents=True, exist_ok=True)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=NETWORKS, required=True)
    parser.add_argument("--workers", type=int, default=0, help="loader processes; on two cores none is fastest")
    args = parse(parser)

    import numpy as np
    import polars as pl
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch.dataloaders.npz_dataloader import NpzDataLoader

    hidden, batch = NETWORKS[args.shape]
    with tempfile.TemporaryDirectory() as scratch:
        feature_map = FeatureMap("bench", scratch)
        for name, size in json.loads((args.folder / "sizes.json").read_text()).items():
            feature_map.features[name] = {"type": "categorical", "source": "", "vocab_size": size}
        feature_map.labels = ["click"]
        feature_map.num_fields = feature_map.get_num_fields()
        feature_map.set_column_index()

        def loader(frame: pl.DataFrame, shuffle: bool = False) -> Any:
            path = f"{scratch}/rows.npz"
            np.savez(path, allow_pickle=False, **{column.name: column.to_numpy() for column in frame})
            return NpzDataLoader(feature_map, path, batch_size=batch, shuffle=shuffle, num_workers=args.workers)

        train = pl.read_parquet(args.folder / "train.parquet")
        valid = loader(pl.read_parquet(args.folder / "valid.parquet"))
        shuffled, in_order = loader(train, shuffle=True), loader(train)
        model = build(feature_map, hidden, scratch)
        # A fit, not bare steps: it also sets up the state that `train_epoch` needs.
        model.fit(loader(train.head(WARM_UP_STEPS * batch)), validation_data=valid)
        model._eval_steps, model._total_steps = len(shuffled), 0

        start = time.perf_counter()
        model.train_epoch(shuffled)
        epoch_seconds = time.perf_counter() - start
        train_seconds = epoch_seconds - model.closing_seconds

        start = time.perf_counter()
        model.predict(in_order)
        predict_seconds = time.perf_counter() - start
        auc = model.evaluate(valid)["AUC"]

    report(
        rows=len(train),
        train_rows_per_second=len(train) / train_seconds,
        train_seconds=train_seconds,
        epoch_seconds=epoch_seconds,
        predict_rows_per_second=len(train) / predict_seconds,
        valid_auc=float(auc),
    )


if __name__ == "__main__":
    main()
