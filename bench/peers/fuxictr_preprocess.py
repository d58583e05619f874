"""Time FuxiCTR from raw Criteo text to training arrays.

These are the steps of its `build_dataset`, except that blocks are encoded in this process and not by Ray workers.
FuxiCTR starts one worker for every two cores, so the comparison is fair up to three threads.
"""

import argparse
import tempfile
import time
from pathlib import Path

from common import parse, peak_mib, report

COUNTS = [f"I{field}" for field in range(1, 14)]
TOKENS = [f"C{field}" for field in range(1, 27)]
BLOCK_ROWS = 100_000


def convert(text: Path, parquet: str) -> None:
    """Stream the text to Parquet, FuxiCTR's other input format.

    FuxiCTR scans its input once for each column, all at the same time. From CSV that is slower, and needs about
    8 GiB for a million rows.
    """
    import polars as pl

    schema = dict.fromkeys(["label", *COUNTS], pl.Float32) | dict.fromkeys(TOKENS, pl.String)
    pl.scan_csv(text, separator="\t", has_header=False, schema=schema, quote_char=None).sink_parquet(
        parquet, compression="lz4", statistics=False, row_group_size=BLOCK_ROWS
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    args = parse(parser)

    import numpy as np
    import polars as pl
    from fuxictr.datasets.criteo import CustomizedFeatureProcessor

    category = {"active": True, "type": "categorical"}
    columns = [
        {**category, "name": COUNTS, "dtype": "float", "fill_na": 0, "preprocess": "convert_to_bucket"},
        {**category, "name": TOKENS, "dtype": "str", "fill_na": ""},
    ]
    with tempfile.TemporaryDirectory() as scratch:
        start = time.perf_counter()
        convert(args.text, f"{scratch}/raw.parquet")
        converted = time.perf_counter()

        processor = CustomizedFeatureProcessor(columns, {"name": "label", "dtype": "float"}, "bench", scratch)
        raw = processor.read_data(f"{scratch}/raw.parquet", data_format="parquet")
        rows = raw.select(pl.len()).collect().item()
        tenth = rows // 10
        parts = {"train": (0, rows - 2 * tenth), "valid": (rows - 2 * tenth, tenth), "test": (rows - tenth, tenth)}
        frames = {name: processor.preprocess(raw.slice(*part)) for name, part in parts.items()}
        processor.fit(frames["train"], min_categr_count=10)
        fitted = time.perf_counter()

        for name, frame in frames.items():
            for number, block in enumerate(frame.collect().iter_slices(BLOCK_ROWS)):
                encoded = processor.transform({column.name: column.to_numpy() for column in block})
                np.savez(f"{scratch}/{name}-{number}.npz", **encoded)
        end = time.perf_counter()

    report(
        rows=rows,
        seconds=end - start,
        convert_seconds=converted - start,
        fit_seconds=fitted - converted,
        encode_seconds=end - fitted,
        peak_mib=peak_mib(),
        vocabulary=processor.feature_map.total_features,
    )


if __name__ == "__main__":
    main()
