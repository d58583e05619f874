"""The daily routine on a log that drifts: test yesterday's model on today's file, add the file, `dvc repro`."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml
from scipy.special import expit
from support import run

import crossfield
from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.experiment import promotion, tracking
from crossfield.system.workspace import Workspace

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
ROWS, HISTORY = 4000, 4


def write_day(day, folder, shuffled=False):
    """Each ad's appeal wanders from day to day."""
    appeal = np.random.default_rng(0).normal(size=(30, 40)) * np.append(1, np.full(29, 0.25))[:, None]
    rng = np.random.default_rng(day + 1)
    ad, site = rng.integers(40, size=ROWS), rng.integers(5, size=ROWS)
    click = (rng.random(ROWS) < expit(appeal[: day + 1].sum(0)[ad] + 0.3 * site - 1.5)).astype(int)
    columns = {"banner": [f"a{n}" for n in ad], "site": [f"s{n}" for n in site]}
    columns |= {"time": 1_704_067_200 + 86_400 * day + 20 * np.arange(ROWS)}
    path = folder / f"day{day:02}.csv"
    pl.DataFrame(columns | {"click": rng.permutation(click) if shuffled else click}).write_csv(path)
    return path


def registry():
    return tracking.Registry(tracking.Store(Workspace.find(), "crossfield"), compose.project().champion)


def promote(rows, model="build/champion"):
    return promotion.promote(registry(), model, str(rows), compose.project().evaluation, ())


def repro():
    """The version that build/champion is. What is printed of the aliases must be so."""
    printed = run("dvc", "repro")
    version, aliases = registry().version_of(Path("build/champion")), registry().aliases()
    assert f"build/champion is version {version}." in printed and printed.count("models:/") == len(aliases)
    assert all(f"@{alias} is version {number}" in printed for alias, number in aliases.items())
    return version


def commit():
    run(*GIT, "add", ".")
    run(*GIT, "commit", "--allow-empty", "-m", "a day")
    return run("git", "rev-parse", "HEAD").strip()


@pytest.mark.slow
@pytest.mark.parametrize(("days", "bad_day"), [(2, 2), (7, 3)])
def test_a_week(days, bad_day, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/shared.db")
    (tmp_path / "log").mkdir()
    for day in range(HISTORY):
        write_day(day, tmp_path / "log")
    run("crossfield", "init", tmp_path / "ads", "--data", tmp_path / "log")
    monkeypatch.chdir(tmp_path / "ads")
    settings = yaml.safe_load(Path("conf/pipeline.yaml").read_text()) | {"models": {"lr": {"after": "data"}}}
    Path("conf/pipeline.yaml").write_text("# @package pipeline\n" + yaml.safe_dump(settings))
    start = commit()
    assert repro() == 1 and registry().aliases() == {"champion": 1}
    tags = registry().client.get_model_version(registry().name, "1").tags
    assert tags["commit"] == start and tags["refitted"] == "True" and float(tags["valid_auc"]) > 0.65
    assert tags["data_digest"] in Path("build/data/summary.json").read_text()
    assert crossfield.load("build/champion").trained.rows == ROWS * HISTORY

    commits, champions = [commit()], []
    for day in range(1, days + 1):
        arrived = write_day(HISTORY - 1 + day, tmp_path, shuffled=day == bad_day)
        try:
            promote(arrived)
        except CrossfieldError as error:
            assert "Not promoted" in str(error) and bad_day <= day
        else:
            assert day != bad_day  # broken labels can vouch for no model
        champions.append(registry().aliases()["champion"])
        shutil.move(arrived, "data/parts")
        assert repro() == day + 1
        assert registry().aliases() == {"champion": champions[-1], "challenger": day + 1}
        commits.append(commit())
        if day == 1:
            with pytest.raises(CrossfieldError, match="has seen about 100% of these rows"):
                promote(f"data/parts/{arrived.name}")
        if day == bad_day:
            assert "Check the outcomes of the test rows" in Path("build/report/leaderboard.txt").read_text()
            tomorrow = write_day(HISTORY + day, tmp_path)
            assert "Not promoted" in run("crossfield", "promote", "build/champion", "--rows", tomorrow, ok=False)
            assert "Promoted" in promote(tomorrow, registry().uri(day))  # the last model from before it
    assert bad_day + 1 not in champions and champions == sorted(champions)
    assert registry().aliases()["champion"] >= max(bad_day, days - 1)

    assert "@champion is version 1" in run("crossfield", "promote", "--version", 1)
    settled = {"champion": 1, "challenger": days + 1}
    printed = run("dvc", "exp", "run", "--temp", "-S", "++champion.refit=false")
    assert "An experiment registers nothing" in printed and "champion.refit is off" in printed
    run("git", "checkout", commits[1])
    run("dvc", "checkout")
    assert repro() == 2 and registry().aliases() == settled

    ours = registry()
    run("crossfield", "init", tmp_path / "elsewhere/ads")
    monkeypatch.chdir(tmp_path / "elsewhere/ads")
    assert "@champion is version 1" in promotion.offer(registry(), tmp_path / "ads/build/champion")
    assert registry().name != ours.name and ours.aliases() == settled
    assert len(ours.client.search_model_versions(f"name = '{ours.name}'")) == days + 1
