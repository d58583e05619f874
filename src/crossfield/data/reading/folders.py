"""What the folders around a source's files say: partition columns, or that they belong to a table with a log."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path

import pyarrow as pa

from crossfield.errors import require
from crossfield.schema import column_name

_TABLE_LOGS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def refuse_logged_tables(files: Sequence[Path]) -> None:
    """Such a table keeps the files that it has replaced, and only its log says which are current."""
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for name, log in _TABLE_LOGS.items():
            require(
                not any(folder.glob(log)),
                f"{folder} is a table of {name} (it has {log}), so its files include replaced and deleted rows. "
                "Export the current rows to Parquet, and give that.",
            )


def partition_columns(files: Sequence[Path], expected: Collection[str]) -> list[dict[str, str | None]]:
    """Each file's values from its `key=value` folders. A key with one value throughout counts only if `expected`."""
    found = [_partition(file) for file in files]
    keys = dict.fromkeys(key for values in found for key in values)
    kept = [key for key in keys if column_name(key) in expected or len({values.get(key) for values in found}) > 1]
    return [{key: values.get(key) for key in kept} for values in found]


def _partition(file: Path) -> dict[str, str | None]:
    folders = list(takewhile(lambda name: "=" in name[1:], reversed(file.absolute().parent.parts)))[::-1]
    if not folders:
        return {}
    from pyarrow import dataset  # slow to import, and seldom needed

    keys = pa.schema({folder.partition("=")[0]: pa.string() for folder in folders})
    return dict(dataset.get_partition_keys(dataset.HivePartitioning(keys).parse("/".join([*folders, ""]))))
