"""Raw files to a prepared data set: stage, split, fit the encoder on train, encode."""

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from crossfield.data import catalogue, outcomes, split, summary
from crossfield.data.biases import add_bias_scores
from crossfield.data.catalogue import Catalogue, Seen
from crossfield.data.dataset import Dataset, Part
from crossfield.data.encoding import encode_parts, encode_with_history
from crossfield.data.features.encoder import Encoder
from crossfield.data.features.formulas import Formula, derive
from crossfield.data.features.infer import Choices, choices_of, choose_fields
from crossfield.data.features.inputs import fit_formulas
from crossfield.data.features.vocabulary import fit_fields
from crossfield.data.habits import habits
from crossfield.data.histories import Histories, choose_keys
from crossfield.data.interactions import Strength
from crossfield.data.origin import Origin
from crossfield.data.pairwise import pair_columns
from crossfield.data.reading.table import all_files, partition_values, read_side_tables, tracing_side_cells
from crossfield.data.staging import Staged
from crossfield.schema import PARTS, Json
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
    return Dataset(cache.made(workspace, "data", digest, make))


def _write(
    data: Data, folder: Path, digest: str, held_out: tuple[str, ...], original: Dataset | None, origin: Origin | None
) -> None:
    with files.publishing(folder) as partial, tracing_side_cells(data):
        sides = read_side_tables(data)
        staged = Staged(data, sides.values(), partial / "staged", held_out, earlier=origin)
        outcomes.require_a_scale(staged, data)
        outcomes.require_varied_ratings(staged, data)
        outcomes.require_two_classes(staged, data)
        outcomes.require_weight(staged, data)
        like = origin.encoder if origin else original.encoder if original else None
        formulas = _add_derived(staged, data, like)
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
            encoder = _fit_encoder(staged, sample, choices, data, sides, formulas)
        keys = choose_keys(staged, encoder, data) if like is None else like.history.keys if like.history else []
        histories = Histories(staged, encoder, keys, data) if keys else None
        encoder = histories.added_to(encoder) if histories else encoder
        (partial / "encoder").mkdir()
        encoder.save(partial / "encoder")

        known = origin.users_and_items(staged, bool(data.time)) if origin else None
        paired = origin.catalogue.pair_columns if origin and origin.catalogue else ()
        if not known:
            known, paired = _known_users_and_items(staged, sample, encoder)
        del sample
        trained = encode_parts(staged, encoder, known, partial)
        (origin.with_trained(trained, encoder.layout) if origin else trained).save(partial)
        encoder = replace(encoder, history=None)  # so that one part's history is in memory at a time
        if histories and data.time:
            for part in held_out:
                encode_with_history(staged, encoder, histories.up_to(part), part, partial)
        del histories
        parts = {part: Part(partial / part) for part in staged.sizes}
        facts = {part: summary.of_part(parts[part]) for part in parts}
        facts["train"] |= staged.train_counts()
        if origin and data.rating:
            facts["train"]["ratings"] = origin.with_ratings(facts["train"]["ratings"])
        found = habits(parts["train"], data) if len(known) == 2 else None
        if found:
            seen = Seen.from_pairs(parts["train"]["user"], parts["train"]["item"], known["user"].height)
            seen = origin.with_seen(seen) if origin else seen
            strength = Strength(found["unliked"], staged.mean_weight())
            # A refit offers what the model that was scored did, and a few new rows would not show who comes back.
            if data.repeats is None and (before := original or origin) and before.catalogue:
                found["repeats"] = before.catalogue.repeats
            Catalogue(known["user"], known["item"], seen, paired, found["repeats"], strength).save(partial / "encoder")
        shutil.rmtree(staged.folder)
        if held_out:
            add_bias_scores(parts["train"], [parts[part] for part in held_out])

        content = _content(data)
        source = {part: content.get(part) or content.get("all") or content["train"] for part in parts}
        description = {
            "digest": digest,
            "split": "given files" if data.valid and data.test else split.method(data),
            "parts": facts,
            "rows": {part: files.digest(source[part], staged.picks[part]) for part in parts},
            "fields": [
                {"name": f.calendar or f.name, "kind": f.kind, "values": f.size - 1}
                for f in encoder.fields
                if not f.history
            ],
            "history": [" x ".join(key) for key in keys],
            "left_out": left_out,
            "copies": staged.copies,
            "weight": data.weight,
            "habits": found,
        }
        if origin:
            used = {*encoder.columns, *data.never_fields, *data.ignore, *(formula.name for formula in formulas)}
            unused = [name for name in (*staged.schema, *data.derive) if not name.startswith("_") and name not in used]
            description["start"] = {"rows": origin.rows, "skipped": staged.learned, "unused": unused}
        files.write_json(partial / "summary.json", description)


def _add_derived(staged: Staged, data: Data, like: Encoder | None) -> Sequence[Formula]:
    if not data.derive:
        return ()
    formulas = like.formulas if like else fit_formulas(staged.sample(balanced=True), data, staged.time_format)
    formulas = [formula.reading(data.decimal, data.time, staged.time_format) for formula in formulas]
    staged.add_columns(lambda rows: derive(rows, formulas))
    return formulas


def _fit_encoder(
    staged: Staged,
    sample: pl.DataFrame,
    choices: Choices,
    data: Data,
    sides: dict[str, pl.DataFrame],
    formulas: Sequence[Formula],
) -> Encoder:
    fields, vocabularies = fit_fields(staged.part("train"), staged.train_events, sample, choices, data)
    formulas = [formula for formula in formulas if formula.name in choices]
    used = {*choices, *(name for formula in formulas for name in formula.columns)}
    sides = {role: side.select(name for name in side.columns if name in used) for role, side in sides.items()}
    return Encoder(
        data.roles, fields, vocabularies, sides, data.format, data.decimal, staged.time_format, formulas=formulas
    )


def _known_users_and_items(
    staged: Staged, sample: pl.DataFrame, encoder: Encoder
) -> tuple[dict[str, pl.DataFrame], list[str]]:
    """Their latest rows, and the columns that depend on both."""
    roles, paired = encoder.roles, []
    columns = {role: [name] for role in ("user", "item") if (name := getattr(roles, role))}
    if len(columns) == 2:
        of_item = catalogue.item_columns(sample, encoder)
        paired = pair_columns(sample, encoder, of_item)
        columns["item"] = [name for name in of_item if name not in paired]
        columns["user"] += [name for name in encoder.columns if name not in (roles.user, *columns["item"])]
    train = staged.part("train")
    return {role: catalogue.latest_rows(train, names, bool(roles.time)) for role, names in columns.items()}, paired
