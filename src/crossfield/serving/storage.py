"""The model folder, whose format docs/model-format.md describes. Reading one runs no code from it."""

from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch

from crossfield.data.catalogue import Catalogue
from crossfield.data.features.encoder import Encoder
from crossfield.errors import CrossfieldError, require
from crossfield.evaluation.calibration import Line, Outputs
from crossfield.serving.member import Member
from crossfield.serving.model import Model
from crossfield.system import files

FORMAT = 1


def write_model(model: Model, folder: Path) -> None:
    with files.publishing(folder, "model.json") as partial:
        members = [member.settings for member in model.members]
        manifest = {"format": FORMAT, "name": model.name, "members": members, **asdict(model.outputs)}
        optional = [name for name in model.encoder.columns if name not in model.encoder.required_columns]
        files.write_json(partial / "model.json", manifest | {"example": model.encoder.example(), "optional": optional})
        weights = torch.nn.ModuleList(member.module for member in model.members).state_dict()
        (partial / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
        model.encoder.save(partial)
        if model.catalogue:
            model.catalogue.save(partial)


def read_model(folder: Path) -> Model:
    # A run's `out` folder and an MLflow model each hold the model folder.
    inside = (folder, folder / "model", folder / "data" / "model")
    folder = next((place for place in inside if (place / "model.json").is_file()), folder)
    require((folder / "model.json").is_file(), f"{folder} is not a saved model: it has no model.json.")
    try:
        manifest = files.read_json(folder / "model.json")
        newer = manifest["format"] > FORMAT
    except (ValueError, KeyError, TypeError):
        raise CrossfieldError(f"The model in {folder} is damaged: model.json is cut short or changed.") from None
    require(not newer, f"{folder} has the newer format {manifest['format']}, not {FORMAT}; upgrade crossfield.")
    damaged = files.corrupt_file(folder)
    require(not damaged, f"The model in {folder} is damaged: {damaged} is missing, cut short or changed.")

    encoder = Encoder.load(folder)
    with torch.random.fork_rng(devices=[]):  # building draws weights, which should not move the caller's generator
        members = [Member.build(member, encoder.layout) for member in manifest["members"]]
    weights = safetensors.torch.load_file(folder / "weights.safetensors")
    torch.nn.ModuleList(member.module for member in members).load_state_dict(weights)
    click, rating = (manifest[name] and Line(**manifest[name]) for name in ("click", "rating"))
    outputs = Outputs(click, rating, manifest["rating_range"])
    return Model(manifest["name"], encoder, members, outputs, Catalogue.load(folder))
