"""Encodes rows from the exported files alone, as docs/model-format.md tells another runtime to."""

import json
import zlib
from bisect import bisect_right

import numpy as np
from pyarrow import parquet


def encode(folder, rows):
    fields = json.loads((folder / "encoder.json").read_text())["fields"]
    known = {(v["field"], v["value"]): v["id"] for v in parquet.read_table(folder / "vocabulary.parquet").to_pylist()}
    cells = [[] for _ in rows]
    offset = 0
    for field in fields:
        for row, own in zip(rows, cells, strict=True):
            cell = row[field["name"]]
            if field["kind"] == "numeric":
                own.append([offset if cell is None else offset + 1 + bisect_right(field["edges"], cell)])
                continue
            values = (cell or "").split(field["separator"]) if field["kind"] == "multi" else [cell or ""]
            if field["hashed"]:
                own.append([offset + (1 + zlib.crc32(v.encode()) % (field["size"] - 1) if v else 0) for v in values])
            else:
                own.append([known.get((field["name"], value), offset) for value in values])
        offset += field["size"]
    width = max(len(cell) for own in cells for cell in own)
    widths = [width if field["kind"] == "multi" else 1 for field in fields]
    padded = [[n for cell, w in zip(own, widths, strict=True) for n in cell + [-1] * (w - len(cell))] for own in cells]
    return np.array(padded, np.int64)
