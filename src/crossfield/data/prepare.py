"""Raw files to a prepared data set: stage, split, fit the encoder on train, encode."""

import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl
from filelock import FileLock

from crossfield.data import catalogue, outcomes, split, summary
from crossfield.data.biases import add_bias_scores
from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.dataset import Dataset, Part, PartWriter
from crossfield.data.features.encoder import Encoder, Lookup
from crossfield.data.features.infer import Choices, choices_of, choose_fields
from crossfield.data.features.vocabulary import fit_fields
from crossfield.data.origin import Origin
from crossfield.data.reading.table import all_files, partition_values, read_side_tables
from crossfield.data.reading.targets import LABEL, RATING, WEIGHT
from crossfield.data.staging import COPY, PART, TIME, Staged
from crossfield.data.trained import TrainedRows
from crossfield.schema import PARTS, Batch, Json
from crossfield.settings.data import Data
from crossfield.system import cache, files
from crossfield.system.code import code_digest
from crossfield.system.console import say
from crossfield.system.workspace import Workspace


def _content(data: Data) -> dict[str, list[str]]:
    return {key: [files.file_digest(path) for path in paths] for key, paths in all_files(data).items()}


def data_digest(data: Data) -> str:
    """Changes with the files' content and with how they are read, but not with where they are."""
    places: Json = {**dict.fromkeys(("name", "path", "file", *PARTS), True), "users": {"path"}, "items": {"path"}}
    return files.digest(_content(data), partition_values(data), data.model_dump(exclude=places), code_digest(__name__))


def prepared(data: Data, workspace: Workspace) -> Dataset:
    """The data set from the pipeline or the cache, made if neither has it whole."""
    digest = data_digest(data)
    built = workspace.root / "build" / "data"
    if Dataset.digest_of(built) == digest and not files.corrupt_file(built):
        return Dataset(built)
    return _cached(workspace, digest, lambda folder: prepare(data, folder))


def continued_data(data: Data, origin: Origin, workspace: Workspace) -> Dataset:
    """The rows that a saved model has not trained on, in its fields."""
    origin.require_settings(data)
    digest = files.digest(data_digest(data), origin.digest)
    return _cached(workspace, digest, lambda folder: prepare(data, folder, digest, origin))


def refit_data(
    data: Data, original: Dataset, workspace: Workspace, held_out: tuple[str, ...], origin: Origin | None = None
) -> Dataset:
    """A data set with the original's fields, whose training part has every row but those of the `held_out` parts."""
    digest = files.digest(data_digest(data), original.digest, held_out)
    return _cached(workspace, digest, lambda folder: _write(data, folder, digest, held_out, original, origin))


def prepare(data: Data, folder: Path, digest: str | None = None, origin: Origin | None = None) -> None:
    """Writes the data set to a folder, and says what it holds."""
    _write(data, folder, digest or data_digest(data), PARTS[1:], None, origin)
    say(summary.as_text(Dataset(folder).summary))


def _cached(workspace: Workspace, digest: str, make: Callable[[Path], None]) -> Dataset:
    folder = cache.use(workspace, workspace.cache("data") / digest)
    with FileLock(folder.with_suffix(".lock")):
        if files.corrupt_file(folder):
            files.discard(folder)
            make(folder)
    return Dataset(folder)


def _write(
    data: Data, folder: Path, digest: str, held_out: tuple[str, ...], original: Dataset | None, origin: Origin | None
) -> None:
    with files.publishing(folder) as partial:
        sides = read_side_tables(data)
        staged = Staged(data, sides.values(), partial / "staged", held_out, earlier=origin)
        outcomes.require_a_scale(staged, data)
        outcomes.require_varied_ratings(staged, data)
        outcomes.require_two_classes(staged, data)
        outcomes.require_weight(staged, data)
        left_out: dict[str, str] = {}
        if origin:
            sample = staged.sample()
            encoder = origin.grown_encoder(staged, sample, data, sides)
        else:
            if original:
                choices, left_out = choices_of(original.encoder.fields, data), original.summary["left_out"]
            else:
                choices, left_out = choose_fields(staged, data)
            sample = staged.sample()
            encoder = _fit_encoder(staged, sample, choices, data, sides)
        (partial / "encoder").mkdir()
        encoder.save(partial / "encoder")

        known = origin.users_and_items(staged, bool(data.time)) if origin else None
        known = known or _known_users_and_items(staged, sample, encoder)
        del sample
        trained = _encode(staged, encoder, known, partial)
        (origin.with_trained(trained, encoder.layout) if origin else trained).save(partial)
        parts = {part: Part(partial / part) for part in staged.sizes}
        facts = {part: summary.of_part(parts[part]) for part in parts}
        facts["train"] |= staged.train_counts()
        if origin and data.rating:
            facts["train"]["ratings"] = origin.with_ratings(facts["train"]["ratings"])
        shutil.rmtree(staged.folder)
        if len(known) == 2:
            seen = Seen.from_pairs(parts["train"]["user"], parts["train"]["item"], known["user"].height)
            Catalogue(known["user"], known["item"], origin.with_seen(seen) if origin else seen).save(
                partial / "encoder"
            )
        if held_out:
            add_bias_scores(parts["train"], [parts[part] for part in held_out])

        content = _content(data)
        source = {part: content.get(part) or content.get("all") or content["train"] for part in parts}
        description = {
            "digest": digest,
            "split": "given files" if data.valid and data.test else split.method(data),
            "parts": facts,
            "rows": {part: files.digest(source[part], staged.picks[part]) for part in parts},
            "fields": [{"name": f.calendar or f.name, "kind": f.kind, "values": f.size - 1} for f in encoder.fields],
            "left_out": left_out,
            "copies": staged.copies,
            "weight": data.weight,
        }
        if origin:
            used = {*encoder.columns, *data.never_fields}
            unused = [name for name in staged.schema if not name.startswith("_") and name not in used]
            description["start"] = {"rows": origin.rows, "skipped": staged.learned, "unused": unused}
        files.write_json(partial / "summary.json", description)


def _fit_encoder(
    staged: Staged, sample: pl.DataFrame, choices: Choices, data: Data, sides: dict[str, pl.DataFrame]
) -> Encoder:
    fields, vocabularies = fit_fields(staged.part("train"), staged.train_events, sample, choices, data)
    sides = {role: side.select(name for name in side.columns if name in choices) for role, side in sides.items()}
    return Encoder(data.roles, fields, vocabularies, sides, data.format, data.decimal, staged.time_format)


def _known_users_and_items(staged: Staged, sample: pl.DataFrame, encoder: Encoder) -> dict[str, pl.DataFrame]:
    roles = encoder.roles
    columns = {role: [name] for role in ("user", "item") if (name := getattr(roles, role))}
    if len(columns) == 2:
        columns["item"] = catalogue.item_columns(sample, encoder)
        columns["user"] += [name for name in encoder.columns if name not in (roles.user, *columns["item"])]
    train = staged.part("train")
    return {role: catalogue.latest_rows(train, names, bool(roles.time)) for role, names in columns.items()}


def _encode(staged: Staged, encoder: Encoder, known: dict[str, pl.DataFrame], folder: Path) -> TrainedRows:
    """Writes the parts. Training gets each event once; a held-out part keeps every row, so that each has a score."""
    lookups = {role: Lookup(rows.to_series().fill_null("")) for role, rows in known.items()}
    sizes = staged.sizes | {"train": staged.train_events}
    writers = {part: PartWriter(folder / part, size) for part, size in sizes.items()}
    counts = np.zeros(encoder.layout.offsets[-1], np.int64)
    trained, mean_weight = TrainedRows(counts=counts), 1.0
    if encoder.roles.weight:
        mean_weight = staged.part("train").select(pl.mean(WEIGHT)).collect(engine="streaming").item()
    start = 0
    for chunk in staged.chunks("encoding"):
        numbered = chunk.with_columns(_row_id=pl.int_range(start, start + chunk.height))
        start += chunk.height
        if staged.copies:
            numbered = numbered.filter(~pl.col(COPY) | (pl.col(PART) > 0))
        if staged.learned:
            numbered = numbered.filter(pl.col(PART) != split.LEARNED)
        for (number,), rows in numbered.partition_by(PART, as_dict=True).items():
            part = PARTS[number]
            batch, arrays = encoder.encode(rows), {"row_id": rows["_row_id"].to_numpy()}
            arrays |= {name[1:]: rows[name].to_numpy() for name in (LABEL, RATING, TIME) if name in rows.columns}
            arrays |= {role: find(rows[getattr(encoder.roles, role)]) for role, find in lookups.items()}
            if encoder.roles.weight:
                arrays["weight"] = (rows[WEIGHT].to_numpy() / mean_weight).astype(np.float32)
            if part == "train":
                for ids in (batch.ids.ravel(), batch.values):
                    np.add.at(counts, ids, 1)
            elif encoder.roles.user:
                arrays["group"] = rows[encoder.roles.user].hash().to_numpy()  # tells unseen users apart too
            writers[part].append(batch, arrays)
            if part != "test":
                _remember(trained, rows, batch, encoder, training=part == "train")
    np.save(folder / "counts.npy", counts)
    return trained


def _remember(trained: TrainedRows, rows: pl.DataFrame, batch: Batch, encoder: Encoder, training: bool) -> None:
    """Leaves the validation part's copies out, which would pass for rows that repeat by chance."""
    if rows[COPY].any():
        rows, batch = rows.filter(~pl.col(COPY)), batch[np.flatnonzero(~rows[COPY].to_numpy())]
    if rows.height:
        trained.add(rows, batch, rows[TIME].to_numpy() if TIME in rows.columns else None, encoder, training)
