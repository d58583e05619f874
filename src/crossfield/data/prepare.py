"""Raw files to a prepared data set: stage, split, fit the encoder on train, encode."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from crossfield.data import catalogue, outcomes, split, summary
from crossfield.data.biases import add_bias_scores
from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.dataset import Dataset, Part, PartWriter
from crossfield.data.features.encoder import Encoder, Lookup
from crossfield.data.features.infer import choose_fields
from crossfield.data.features.vocabulary import fit_fields
from crossfield.data.reading.table import all_files, read_side_tables
from crossfield.data.reading.targets import LABEL, RATING
from crossfield.data.staging import PART, TIME, Staged
from crossfield.schema import PARTS, Json
from crossfield.settings.data import Data
from crossfield.system import files
from crossfield.system.code import code_digest
from crossfield.system.console import say
from crossfield.system.workspace import Workspace


def _content(data: Data) -> dict[str, list[str]]:
    return {key: [files.file_digest(path) for path in paths] for key, paths in all_files(data).items()}


def data_digest(data: Data, refit: bool = False) -> str:
    """Changes with the files' content and with how they are read, but not with where they are."""
    places: Json = {**dict.fromkeys(("name", "path", "file", *PARTS), True), "users": {"path"}, "items": {"path"}}
    return files.digest(_content(data), data.model_dump(exclude=places), refit, code_digest(__name__))


def prepared(data: Data, workspace: Workspace, refit: bool = False) -> Dataset:
    """The data set from the pipeline or the cache, made if neither has it whole. `refit` trains on valid rows too."""
    digest = data_digest(data, refit)
    staged = workspace.root / "build" / "data"
    if Dataset.digest_of(staged) == digest and not files.corrupt_file(staged):
        return Dataset(staged)
    folder = workspace.cache("data") / digest
    with FileLock(folder.with_suffix(".lock")):
        if files.corrupt_file(folder):
            files.discard(folder)
            prepare(data, folder, refit)
    return Dataset(folder)


def prepare(data: Data, folder: Path, refit: bool = False) -> None:
    with files.publishing(folder) as partial:
        sides = read_side_tables(data)
        staged = Staged(data, sides.values(), partial / "staged", refit)
        outcomes.require_a_scale(staged, data)
        outcomes.require_varied_ratings(staged, data)
        outcomes.require_two_classes(staged, data)
        choices, left_out = choose_fields(staged, data)
        sample = staged.sample()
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
            "copies": staged.copies,
        }
        files.write_json(partial / "summary.json", description)
    say(summary.as_text(description))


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
    counts = np.zeros(encoder.layout.offsets[-1], np.int64)
    start = 0
    for chunk in staged.chunks("encoding"):
        numbered = chunk.with_columns(_row_id=pl.int_range(start, start + chunk.height))
        start += chunk.height
        for (number,), rows in numbered.partition_by(PART, as_dict=True).items():
            part = PARTS[number]
            batch, arrays = encoder.encode(rows), {"row_id": rows["_row_id"].to_numpy()}
            arrays |= {name[1:]: rows[name].to_numpy() for name in (LABEL, RATING, TIME) if name in rows.columns}
            arrays |= {role: find(rows[getattr(encoder.roles, role)]) for role, find in lookups.items()}
            if part == "train":
                for ids in (batch.ids.ravel(), batch.values):
                    np.add.at(counts, ids, 1)
            elif encoder.roles.user:
                arrays["group"] = rows[encoder.roles.user].hash().to_numpy()  # tells unseen users apart too
            writers[part].append(batch, arrays)
    np.save(folder / "counts.npy", counts)
