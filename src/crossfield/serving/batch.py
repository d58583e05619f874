"""Reads and predicts files of any size."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossfield.data import sink
from crossfield.data.reading import sources
from crossfield.data.reading.cells import LINE, SOURCE
from crossfield.data.reading.table import may_omit_columns
from crossfield.errors import require
from crossfield.serving.predictor import Predictor, report_unseen
from crossfield.system.console import progress, say


def require_apart(out: Path | None, *inputs: str | None) -> None:
    read = [file.resolve() for source in filter(None, inputs) for file in sources.find_files(source)]
    require(out is None or out.resolve() not in read, f"--out would replace the input {out}.")


def read_rows(model: Predictor, source: str) -> Iterator[pl.DataFrame]:
    """The rows of a source, read as the model's training data was. All chunks have the columns of the first."""
    encoder, first = model.encoder, None
    targets = [name for name in (encoder.roles.label, encoder.roles.rating, encoder.roles.weight) if name]
    chunks = sources.read(sources.find_files(source), encoder.format, [*encoder.columns, *targets], targets)
    for rows in progress(chunks, "scoring"):
        first = rows.clear() if first is None else first
        late = set(rows.columns) - set(first.columns)
        absent = set() if may_omit_columns(rows) else set(first.columns) - set(rows.columns)
        require(
            not late | absent, f"{rows[SOURCE][0]} {rows[LINE][0]}: the columns change here: {sorted(late | absent)}."
        )
        yield pl.concat([first, rows], how="diagonal_relaxed")
    require(first is not None, f"{source} has no rows.")


def read_whole(model: Predictor, source: str) -> pl.DataFrame:
    """For the small files of `recommend`, which always have a header."""
    form = model.encoder.format.model_copy(update={"columns": None, "kind": None})
    chunks = list(sources.read(sources.find_files(source), form, model.encoder.columns))
    require(chunks, f"{source} has no rows.")
    return pl.concat(chunks, how="diagonal_relaxed").drop(SOURCE, LINE)


def predict_file(model: Predictor, source: str, out: Path) -> None:
    unseen: Counter[str] = Counter()
    scored = (
        rows.drop(SOURCE, LINE).with_columns(**model.predict_clean(model.encoder.clean(rows), unseen))
        for rows in read_rows(model, source)
    )
    say(f"Wrote {sink.write(scored, out):,} rows to {out}.")
    report_unseen(unseen)
