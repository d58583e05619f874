"""Raw files to a prepared data set: stage, split, fit the encoder on train, encode."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from crossfield import files, project
from crossfield.console import say
from crossfield.data import catalogue, cells, split, summary
from crossfield.data.biases import add_bias_scores
from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.dataset import Dataset, Part, PartWriter
from crossfield.data.encoder import MAX_CELL_VALUES, Encoder, Lookup
from crossfield.data.infer import choose_fields
from crossfield.data.staging import PART, TIME, Staged
from crossfield.data.table import LABEL, RATING, all_files, read_side_tables
from crossfield.data.vocabulary import fit_fields
from crossfield.errors import require
from crossfield.schema import PARTS, Json
from crossfield.settings import Data


def _content(data: Data) -> dict[str, list[str]]:
    return {key: [files.file_digest(path) for path in paths] for key, paths in all_files(data).items()}


def data_digest(data: Data, refit: bool = False) -> str:
    """Changes with the files' content and with how they are read, but not with where they are."""
    places: Json = {**dict.fromkeys(("name", "path", "file", *PARTS), True), "users": {"path"}, "items": {"path"}}
    return files.digest(_content(data), data.model_dump(exclude=places), refit, files.code_digest("prepare"))


def prepared(data: Data, refit: bool = False) -> Dataset:
    """The data set from the pipeline or the cache, made if neither has it whole. `refit` trains on valid rows too."""
    digest = data_digest(data, refit)
    staged = project.workspace() / "build" / "data"
    if Dataset.digest_of(staged) == digest and not files.damage(staged):
        return Dataset(staged)
    folder = project.cache("data") / digest
    with FileLock(folder.with_suffix(".lock")):
        if files.damage(folder):
            files.discard(folder)
            prepare(data, folder, refit)
    return Dataset(folder)


def prepare(data: Data, folder: Path, refit: bool = False) -> None:
    with files.publishing(folder) as partial:
        sides = read_side_tables(data)
        staged = Staged(data, sides.values(), partial / "staged", refit)
        _require_two_classes(staged, data)
        sample = staged.sample()
        choices, left_out = choose_fields(sample, data)
        fields, vocabularies = fit_fields(staged.part("train"), staged.sizes["train"], sample, choices, data)
        sides = {role: side.select(name for name in side.columns if name in choices) for role, side in sides.items()}
        encoder = Encoder(data.roles, fields, vocabularies, sides, data.format, data.decimal, staged.time_format)
        (partial / "encoder").mkdir()
        encoder.save(partial / "encoder")

        known = _known_users_and_items(staged, sample, encoder)
        del sample
        _encode(staged, encoder, known, partial)
        if len(known) == 2:
            train = Part(partial / "train")
            seen = Seen.from_pairs(train["user"], train["item"], known["user"].height)
            Catalogue(known["user"], known["item"], seen).save(partial / "encoder")
        shutil.rmtree(staged.folder)
        add_bias_scores(Part(partial / "train"), [Part(partial / part) for part in staged.sizes if part != "train"])

        content = _content(data)
        source = {part: content.get(part) or content.get("all") or content["train"] for part in staged.sizes}
        description = {
            "digest": data_digest(data, refit),
            "split": "given files" if data.valid and data.test else split.method(data),
            "parts": {part: summary.of_part(Part(partial / part)) for part in staged.sizes},
            "rows": {part: files.digest(source[part], staged.picks[part]) for part in staged.sizes},
            "fields": [{"name": f.calendar or f.name, "kind": f.kind, "values": f.size - 1} for f in fields],
            "left_out": left_out,
        }
        files.write_json(partial / "summary.json", description)
    say(summary.as_text(description))


def _require_two_classes(staged: Staged, data: Data) -> None:
    if data.has_label:
        label = f"'{data.label}'" if data.label else f"'{data.rating}' >= {data.liked:g}"
        for part in [part for part in staged.sizes if part != "test"]:
            classes = staged.part(part).select(pl.col(LABEL).unique()).collect(engine="streaming").to_series()
            require(
                len(classes) == 2, f"The label {label} has only one class in the {part} rows: all are {classes[0]}."
            )


def _known_users_and_items(staged: Staged, sample: pl.DataFrame, encoder: Encoder) -> dict[str, pl.DataFrame]:
    roles = encoder.roles
    columns = {role: [name] for role in ("user", "item") if (name := getattr(roles, role))}
    if len(columns) == 2:
        columns["item"] = catalogue.item_columns(sample, encoder)
        columns["user"] += [name for name in encoder.columns if name not in (roles.user, *columns["item"])]
    train = staged.part("train")
    return {role: catalogue.latest_rows(train, names, bool(roles.time)) for role, names in columns.items()}


def _encode(staged: Staged, encoder: Encoder, known: dict[str, pl.DataFrame], folder: Path) -> None:
    lookups = {role: Lookup(rows.to_series().fill_null("")) for role, rows in known.items()}
    writers = {part: PartWriter(folder / part, size) for part, size in staged.sizes.items()}
    widths = {part: _widest_cell(staged.part(part), encoder) for part in writers}
    counts = np.zeros(encoder.layout.offsets[-1] + 1, np.int64)  # padding, -1, is counted in the spare last place
    for chunk in staged.chunks("encoding"):
        for (number,), rows in chunk.partition_by(PART, as_dict=True).items():
            part = PARTS[number]
            arrays = {"ids": encoder.encode(rows, widths[part])}
            arrays |= {name[1:]: rows[name].to_numpy() for name in (LABEL, RATING, TIME) if name in rows.columns}
            arrays |= {role: find(rows[getattr(encoder.roles, role)]) for role, find in lookups.items()}
            if part == "train":
                np.add.at(counts, arrays["ids"].ravel(), 1)
            elif encoder.roles.user:
                arrays["group"] = rows[encoder.roles.user].hash().to_numpy()  # tells unseen users apart too
            writers[part].append(arrays)
    np.save(folder / "counts.npy", counts[:-1])


def _widest_cell(rows: pl.LazyFrame, encoder: Encoder) -> int:
    bags = [field for field in encoder.fields if field.kind == "multi"]
    if not bags:
        return 1
    longest = rows.select(cells.tokens(pl.col(field.name), field.separator).list.len().max() for field in bags)
    return min(max(longest.collect(engine="streaming").row(0)), MAX_CELL_VALUES)
