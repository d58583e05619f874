"""What a model folder says about itself. Reading this much needs no torch."""

from pathlib import Path

from crossfield.errors import CrossfieldError, require
from crossfield.schema import Json
from crossfield.system import files

FORMAT = 2
MANIFEST, FACTS = "model.json", "facts.json"


def find_model(folder: Path) -> Path:
    """The model folder itself, checked. A run's `out` folder and an MLflow model each hold one."""
    inside = (folder, folder / "model", folder / "data" / "model")
    folder = next((place for place in inside if (place / MANIFEST).is_file()), folder)
    require((folder / MANIFEST).is_file(), f"{folder} is not a saved model: it has no {MANIFEST}.")
    try:
        saved_format = int(files.read_json(folder / MANIFEST)["format"])
    except (ValueError, KeyError, TypeError):
        raise CrossfieldError(f"The model in {folder} is damaged: {MANIFEST} is cut short or changed.") from None
    require(saved_format <= FORMAT, f"{folder} has the newer format {saved_format}, not {FORMAT}; upgrade crossfield.")
    damaged = files.corrupt_file(folder)
    require(not damaged, f"The model in {folder} is damaged: {damaged} is missing, cut short or changed.")
    return folder


def read_facts(folder: Path) -> Json:
    return files.read_json(folder / FACTS) if (folder / FACTS).exists() else {}


def model_digest(folder: Path) -> str:
    """The same for the same model, whenever and wherever it was saved."""
    checksums = files.read_json(folder / files.CHECKSUMS)
    return files.digest({name: checksum for name, checksum in checksums.items() if Path(name).name != FACTS})
