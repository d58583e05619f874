"""Predicts and evaluates files of any size."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from crossfield.data import sink
from crossfield.data.reading import sources
from crossfield.data.reading.cells import LINE, SOURCE
from crossfield.data.reading.table import may_omit_columns, require_columns
from crossfield.data.reading.targets import LABEL, RATING, TargetReader
from crossfield.errors import require
from crossfield.evaluation import metrics
from crossfield.serving.model import Model
from crossfield.settings.run import Evaluation
from crossfield.system.console import progress, say


def require_apart(out: Path | None, *inputs: str | None) -> None:
    read = [file.resolve() for source in filter(None, inputs) for file in sources.find_files(source)]
    require(out is None or out.resolve() not in read, f"--out would replace the input {out}.")


def read_rows(model: Model, source: str) -> Iterator[pl.DataFrame]:
    """The rows of a source, read as the model's training data was. All chunks have the columns of the first."""
    encoder, first = model.encoder, None
    targets = [name for name in (encoder.roles.label, encoder.roles.rating) if name]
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


def read_whole(model: Model, source: str) -> pl.DataFrame:
    """For the small files of `recommend`, which always have a header."""
    form = model.encoder.format.model_copy(update={"columns": None, "kind": None})
    chunks = list(sources.read(sources.find_files(source), form, model.encoder.columns))
    require(chunks, f"{source} has no rows.")
    return pl.concat(chunks, how="diagonal_relaxed").drop(SOURCE, LINE)


def predict_file(model: Model, source: str, out: Path) -> None:
    unseen: Counter[str] = Counter()
    scored = (
        rows.drop(SOURCE, LINE).with_columns(**model.predict_clean(model.encoder.clean(rows), unseen))
        for rows in read_rows(model, source)
    )
    say(f"Wrote {sink.write(scored, out):,} rows to {out}.")
    report_unseen(unseen)


def evaluate_file(model: Model, source: str, options: Evaluation) -> dict[str, float]:
    roles, catalogue = model.encoder.roles, model.catalogue
    targets, chunks = TargetReader(roles, model.encoder.decimal), []
    unseen: Counter[str] = Counter()
    for raw in read_rows(model, source):
        rows = targets(model.encoder.clean(raw, also=tuple(roles.columns.values())))
        if LABEL not in rows.columns and not (RATING in rows.columns and model.outputs.rating):
            require_columns(raw, {str(roles.label or roles.rating): "the truth to score against"})
        columns = model.predict_clean(rows, unseen) | {name[1:]: rows[name] for name in (LABEL, RATING) if name in rows}
        if roles.user:
            columns["group"] = rows[roles.user].hash()
        if catalogue:
            columns["user"] = catalogue.find_users(rows[str(roles.user)])
            columns["item"] = catalogue.find_items(rows[str(roles.item)])
        chunks.append(pl.DataFrame(columns))
    report_unseen(unseen)
    scored = pl.concat(chunks)
    figures = {"rows": scored.height, **metrics.figures(scored)}
    if catalogue:
        from crossfield.serving.ranking import Ranking

        ranking = Ranking(catalogue, scored, None, options)
        figures |= ranking.of_model(model) | {f"popularity_{name}": v for name, v in ranking.of_popularity().items()}
    return figures


def report_unseen(unseen: Counter[str]) -> None:
    counts = ", ".join(f"{name} {count:,}" for name, count in unseen.items() if count)
    say(f"Unseen or rare values, scored with their field's fallback: {counts or 'none'}.")
