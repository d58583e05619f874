"""libFM lines: `label index:value ...`, and libffm lines: `label field:index:value ...`."""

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
    seen: list[str] = []
    for block in line_blocks(path, form.encoding):
        if block.is_empty():
            continue
        if index is None and block["text"].str.contains(r"^\S+\s+\d+:\d+:")[0]:
            fields = _by_own_field(block, seen)
            seen = fields.columns
            labels = block.select(pl.col("text").str.extract(r"^(\S+)").alias(label))
            require(len(names) in (0, len(seen)), f"{path} has {len(seen)} fields, unlike data.format.columns.")
            yield labels.hstack(fields.rename(dict(zip(seen, names, strict=False)))).hstack(block.select(SOURCE, LINE))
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


def _by_own_field(block: pl.DataFrame, seen: list[str]) -> pl.DataFrame:
    """One column for each field that libffm lines name, and for those `seen` before."""
    if (bad := ~block["text"].str.contains(r"^\S+(\s+\d+:\d+:1(\.0*)?)+$")).any():
        problem = "is not a libffm line of categories, `label field:index:1 ...`; save numbers as CSV or Parquet"
        refuse(block, bad, "text", problem)
    found = block.select(LINE, pl.col("text").str.extract_all(r"\d+:\d+:")).explode("text")
    pair = pl.col("text").str.split(":")
    found = found.select(LINE, field="field_" + pair.list.get(0), value=pair.list.get(1))
    return _pivot(found, sorted({*seen, *found["field"].unique()}, key=lambda name: (len(name), name)))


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
    return _pivot(found, index["field"].unique(maintain_order=True).to_list())


def _pivot(found: pl.DataFrame, fields: list[str]) -> pl.DataFrame:
    cells = found.group_by(LINE, "field", maintain_order=True).agg(pl.col("value").str.join("|"))
    return cells.pivot("field", fields, index=LINE, values="value").sort(LINE).drop(LINE)
