"""Time DeepCTR-Torch's kernel OPNN on a folder from `generate.clicks`."""

import argparse
import json
import sys
import time
from pathlib import Path
from unittest import mock

from common import EMBEDDING_DIM, NETWORKS, parse, peak_mib, report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", choices=NETWORKS, required=True)
    parser.add_argument("--steps", type=int, help="most steps to time; by default 200 on narrow and 3 otherwise")
    args = parse(parser)

    # This module holds only the version check, which would go to the network on import.
    sys.modules["deepctr_torch.utils"] = mock.Mock()
    import polars as pl
    from deepctr_torch.inputs import SparseFeat
    from deepctr_torch.models import PNN

    hidden, batch = NETWORKS[args.shape]
    steps = args.steps or (200 if args.shape == "narrow" else 3)
    sizes = json.loads((args.folder / "sizes.json").read_text())
    train = pl.read_parquet(args.folder / "train.parquet", n_rows=steps * batch)
    model = PNN(
        [SparseFeat(name, size, EMBEDDING_DIM) for name, size in sizes.items()],
        dnn_hidden_units=hidden,
        l2_reg_embedding=0,
        use_inner=False,
        use_outter=True,
        kernel_type="mat",
    )
    model.compile("adam", "binary_crossentropy")

    def fit(frame: pl.DataFrame) -> float:
        fields, labels = {name: frame[name].to_numpy() for name in sizes}, frame["click"].to_numpy(writable=True)
        start = time.perf_counter()
        model.fit(fields, labels, batch_size=batch, verbose=0)
        return time.perf_counter() - start

    fit(train.head(batch))  # The first step allocates Adam's state.
    seconds = fit(train)
    report(rows=len(train), train_rows_per_second=len(train) / seconds, train_seconds=seconds, peak_mib=peak_mib())


if __name__ == "__main__":
    main()
