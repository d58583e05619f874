import json
import shutil
import zlib
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from support import MODELS, RANKERS, train

import crossfield
from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.system import files

# Saved when each format was new. Never rewrite these: add a folder for each new format.
SAVED = sorted(path.parent for path in (Path(__file__).parent / "saved").glob("*/*/model.json"))


@pytest.mark.parametrize("saved", SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_released_models_predict_and_recommend_as_they_did(saved):
    model, expected = crossfield.load(saved), files.read_json(saved.with_suffix(".json"))
    rows = pl.DataFrame(expected["predict"])
    assert_frame_equal(model.predict(rows.drop(model.outputs.names)), rows, abs_tol=1e-5)
    assert model.recommend(["001"], k=3)["item"].to_list() == expected["recommend"]


def test_every_family_is_kept():
    manifests = [files.read_json(path) for saved in SAVED for path in saved.rglob("model.json")]
    targets = {member["_target_"] for manifest in manifests for member in manifest["members"]}
    assert {target.rpartition(".")[2] for target in targets} >= {
        compose.plain(compose.load([f"model={name}"]))["model"]["_target_"].rpartition(".")[2]
        for name in MODELS + RANKERS
    }


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(SAVED[0], tmp_path / "model")


def rewrite(folder, **changes):
    """As a deliberate edit would, with checksums to match."""
    manifest = files.read_json(folder / "model.json") | changes
    with files.publishing(folder.with_name("edited")) as edited:
        shutil.copytree(folder, edited, dirs_exist_ok=True, ignore=shutil.ignore_patterns(files.CHECKSUMS))
        (edited / "model.json").write_text(json.dumps(manifest))
    return folder.with_name("edited")


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "vocabulary.parquet", "checksums.json"])
def test_a_truncated_model_is_refused(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    with pytest.raises(CrossfieldError, match=f"damaged: {name}"):
        crossfield.load(copy)


def test_a_newer_model_is_refused(copy):
    with pytest.raises(CrossfieldError, match="newer format 99"):
        crossfield.load(rewrite(copy, format=99))


@pytest.mark.parametrize("target", ["pathlib.Path", "crossfield.models.base.require", "crossfield.models.base.Layout"])
def test_a_model_can_name_nothing_but_a_model(copy, target):
    with pytest.raises(CrossfieldError, match=r"crossfield\.models"):
        crossfield.load(rewrite(copy, members=[{"_target_": target}]))


def test_saving_deletes_nothing_of_the_users(copy):
    model = crossfield.load(copy)
    model.save(copy)
    (copy / "notes.txt").write_text("mine")
    with pytest.raises(CrossfieldError, match=r"notes\.txt"):
        model.save(copy)
    assert (copy / "notes.txt").read_text() == "mine"


def test_only_our_own_folders_are_replaced(tmp_path, log):
    (tmp_path / "model").mkdir()
    (tmp_path / "model/thesis.txt").write_text("mine")
    for claim in ({"thesis.txt": 1}, {"thesis.txt": zlib.crc32(b"mine")}):
        (tmp_path / "model/checksums.json").write_text(json.dumps(claim))
        with pytest.raises(CrossfieldError, match=r"did not write|something else"):
            train(log, "model=lr", f"out={tmp_path}")
    assert (tmp_path / "model/thesis.txt").read_text() == "mine"


def test_the_working_folder_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(CrossfieldError, match="holds the working folder"), files.publishing(Path(), "model.json"):
        pass
