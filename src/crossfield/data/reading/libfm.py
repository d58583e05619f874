"""libFM lines: `label index:value index:value ...`."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossfield.data.reading.cells import LINE, SOURCE, refuse
from crossfield.data.reading.text import line_blocks
from crossfield.errors import require
from crossfield.settings.data import Format


def read_libfm(path: Path, form: Format, feature_index: Path | None) -> Iterator[pl.DataFrame]:
    """A feature's field comes from an index file (`field:value<TAB>index`), or else from its place in the line."""
    index = _read_index(feature_index, form.encoding) if feature_index else None
    label, *names = form.columns or ["label"]
    for block in line_blocks(path, form.encoding):
        if block.is_empty():
            continue
        if (bad := ~block["text"].str.contains(r"^\S+(\s+\d+:1(\.0*)?)+$")).any():
            refuse(block, bad, "text", "is not a libFM line of categories, `label index:1 index:1 ...`")
        words = pl.col("text").str.replace_all(r":\S+", "").str.extract_all(r"\S+")
        block = block.with_columns(words.list.first().alias(label), features=words.list.slice(1))
        if index is not None:
            fields = _by_index(block, index)
        else:
            names = names or [f"field_{n + 1}" for n in range(len(block["features"][0]))]
            if (bad := block["features"].list.len() != len(names)).any():
                hint = f"does not have {len(names)} features; see data.format.columns and data.format.feature_index"
                refuse(block, bad, "text", hint)
            fields = block.select(pl.col("features").list.get(n).alias(name) for n, name in enumerate(names))
        yield block.select(label).hstack(fields).hstack(block.select(SOURCE, LINE))


def _read_index(path: Path, encoding: str) -> pl.DataFrame:
    lines = pl.concat(line_blocks(path, encoding))["text"]
    index = lines.str.extract_groups(r"^(?<field>[^:\t]+):?(?<value>.*)\t(?<features>\d+)$").struct.unnest()
    require(not index["field"].has_nulls(), f"{path} is not a feature index, `field:value<TAB>index`.")
    return index


def _by_index(block: pl.DataFrame, index: pl.DataFrame) -> pl.DataFrame:
    """One column for each field of the index. Several values of one field are joined by `|`."""
    found = block.select(SOURCE, LINE, "features").explode("features")
    found = found.join(index, on="features", how="left", maintain_order="left")
    if found["field"].has_nulls():
        refuse(found, found["field"].is_null(), "features", "is not in data.format.feature_index")
    cells = found.group_by(LINE, "field", maintain_order=True).agg(pl.col("value").str.join("|"))
    fields = index["field"].unique(maintain_order=True)
    return cells.pivot("field", fields, index=LINE, values="value").sort(LINE).drop(LINE)
