"""Overrides and frames, as people give them."""

import shutil

import polars as pl
import pytest
from support import edit, make_log, run

import crossfield
from crossfield.config import compose, frames, pipeline
from crossfield.data.reading.table import all_files, read_side_tables
from crossfield.errors import CrossfieldError


def test_letters_beyond_ascii_need_no_quotes():
    words = ["data=table", "data.path=mes données/été.csv", "data.label=点击", "data.ignore=[âge,x, '名,称']"]
    data = compose.run_settings(words).data
    assert (data.path, data.label, data.ignore) == ("mes données/été.csv", "点击", ["âge", "x", "名,称"])
    with pytest.raises(CrossfieldError, match="in a file under conf/"):
        compose.run_settings(["+data.fields.âge=numeric"])


def test_a_frame_keeps_the_projects_roles_and_side_tables(folder, monkeypatch):
    rows = make_log().rename({"click": "点击"}).with_columns(secret=pl.col("price") * 2)
    rows.drop("genres").write_csv("log.csv", separator=";")
    rows.select("item", "genres").unique().write_csv("items.csv")
    settings = ["data.label=点击", "data.ignore=[secret]", "data.items.path=items.csv"]
    run("crossfield", "init", "project", "--data", "log.csv", *settings)
    monkeypatch.chdir("project")
    expected = crossfield.train("model=lr", "fit.epochs=2")
    for frame in (rows.drop("genres"), rows.drop("secret")):
        result = crossfield.train("model=lr", "fit.epochs=2", rows=frame)
        assert result.metrics["test"] == expected.metrics["test"] and "secret" not in result.model.encoder.columns
    edit(folder / "project/params.yaml", "{}", "data: {label: 点击}")
    assert pipeline.resolve()["prepare"]["data"]["label"] == "点击"

    monkeypatch.chdir("conf")  # paths are the project's from any of its folders
    found = all_files(compose.run_settings(["data.path=data/lo*.csv", "data.items.path=data/items.csv"]).data)
    assert [found[key][0].resolve().name for key in ("all", "items")] == ["log.csv", "items.csv"]
    beside = shutil.copytree("../data", folder / "project/data/data") / "items.csv"  # the log's own folder comes first
    found = all_files(compose.run_settings(["data.items.path=data/items.csv"]).data)
    assert found["items"][0].resolve() == beside.resolve()


def test_a_frame_is_joined_to_every_part_of_a_side_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = make_log(200)
    rows.drop("genres").write_csv("log.csv")
    items = rows.select("item", "genres").unique()
    items[:5].write_csv("items1.csv")
    items[5:].write_csv("items2.csv")
    (tmp_path / "conf/data").mkdir(parents=True)
    config = "{defaults: [table], path: log.csv, label: click, item: item, items: {path: items*.csv}}"
    (tmp_path / "conf/data/mine.yaml").write_text(config)
    data = frames.run_on_frame(["data=mine"], rows.drop("genres")).data
    assert read_side_tables(data)["item"].height == items.height


def test_a_date_in_params_needs_no_quotes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    make_log(200).write_csv("data/log.csv")
    settings = "data: table\ndata.path: data/log.csv\ndata.label: click\ndata.split.test_from: 2020-10-01\n"
    (tmp_path / "params.yaml").write_text(settings)
    assert pipeline.resolve()["prepare"]["data"]["split"]["test_from"] == "2020-10-01"
