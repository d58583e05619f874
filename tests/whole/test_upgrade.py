"""`crossfield init --upgrade`: the rules of the merge, then a project that the first release's own code made."""

import io
import re
import subprocess
import sys
import zipfile
from contextlib import chdir
from pathlib import Path

import optuna
import pytest
import yaml
from support import ROOT, make_log, mlflow_runs, run

import crossfield
from crossfield.cli import merge, template
from crossfield.cli.init import create
from crossfield.cli.outdated import VERSION, version_of
from crossfield.cli.upgrade import Plan, upgrade
from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.schema import flatten
from crossfield.system import files

RELEASE = "84aa1ed805f4a529c4ab461e51bd5c06743068db"
ASKS = "crossfield init . --upgrade"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def read(path):
    return yaml.safe_load(path.read_text())


def write(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def old(tmp_path):
    return write(tmp_path / "My clicks", template.released(1) | {"params.yaml": "{}\n"})


@pytest.mark.parametrize(
    ("base", "mine", "new", "expected"),
    [
        ("a: 1\nb: 1", "a: 2  # why\nb: 1", "a: 1\nc: null  # new\nb: 3", "a: 2  # why\nc: null  # new\nb: 3"),
        ("a: 1\nb: 1\nc: 1", "b: 1\nc: 1\nd: 1", "a: 2\nb: 1", "b: 1\nd: 1"),
        ("hidden: [8, 4]", "hidden: [8]", "hidden: [8, 4, 2]", "hidden: [8]"),
        ("deps: [a, b, c]", "deps: [mine, a, b]", "deps: [a, new, c]", "deps: [mine, a, new]"),
        ("a: 1\nparams: [p]", "a: 1\nparams: [p, mine]", "a: 1", "a: 1\nparams: [mine]"),
        (
            "defaults:\n  - d: x",
            "defaults:\n  - d: 'y'",
            "defaults:\n  - d: x\n  - e",
            "defaults:\n  - d: 'y'\n  - e",
        ),
        ("s:\n  a: 1", "s: {a: 2}", "s:\n  a: 1\n  b: 1  # new", "s:\n  a: 2\n  b: 1  # new"),
        ("a: 1\nb: 1", "a: 1\n# on b\nb: 2", "b: 1", "# on b\nb: 2"),
        ("# @package p\nb: 1", "# @package p\nb: 2", "# @package p\na: 1\nb: 1", "# @package p\na: 1\nb: 2"),
        ("f: &f {a: 1}", "f: &f {a: 2}", "f: &f {a: 1, b: 1}\ng: {f: *f}", "f: &f {a: 2, b: 1}\ng: {f: *f}"),
        ("a: 1", "a: 1\nd: 2024-01-31\ne: 1e-3\nn: no", "a: 2", "a: 2\nd: 2024-01-31\ne: 1e-3\nn: no"),
    ],
)
def test_yaml_merges_by_key(base, mine, new, expected):
    base, mine, new, expected = (text + "\n" for text in (base, mine, new, expected))
    assert merge.by_key(base, mine, new).text == expected
    assert merge.by_key(base, expected, new).text == expected


def test_what_both_changed_is_the_users_and_is_named():
    merged = merge.by_key("s: {a: 1, b: 1}", "s: {a: 2, b: 2}", "s: {a: 3}")
    assert (merged.text, merged.kept, merged.dropped) == ("s: {a: 2, b: 2}\n", ["s.a"], ["s.b"])


def test_each_kind_of_file(tmp_path):
    shared = {"dvc.yaml": "stages: {a: {cmd: python pipelines/a.py}}\n", template.CONFIG: "champion: {project: p}\n"}
    listed = "models:\n  a: {after: data}\n"
    base = shared | {"conf/pipeline.yaml": listed + "  b: {after: data}\n", ".gitignore": "old\n", "pipelines/a.py": ""}
    base |= {f"conf/model/{name}.yaml": "x: 1\n" for name in ("a", "b", "parent", "gone", "gone_edited")}
    new = {name: text for name, text in base.items() if "gone" not in name} | {".gitignore": "new\n"}
    new["conf/pipeline.yaml"] += "  c: {after: data}\n  after_b: {after: models/b}\n"
    new |= {"conf/model/a.yaml": "x: 2\n", "conf/model/c.yaml": "defaults: [parent]\n", "conf/model/own.yaml": "x: 2\n"}
    mine = {name: text for name, text in base.items() if Path(name).name not in ("a.py", "b.yaml", "parent.yaml")}
    own = {"conf/model/own.yaml": "x: 3\n", "conf/model/gone_edited.yaml": "x: 3\n"}
    plan = Plan(write(tmp_path, mine | own | {"conf/pipeline.yaml": listed, ".gitignore": "old\nmine\n"}), base, new)
    plan.write()

    expected = new | own | {"conf/pipeline.yaml": listed + "  c: {after: data}\n", ".gitignore": "old\nmine\nnew\n"}
    del expected["conf/model/b.yaml"]
    assert contents(tmp_path) == expected | {"params.yaml": "{}\n"}
    assert sorted(plan.kept) == sorted(own)


def test_an_untouched_project_becomes_a_new_one_with_a_name_of_its_own(old, tmp_path):
    upgrade(old)
    create(tmp_path / "new" / old.name, None, [])
    both = [contents(folder) for folder in (old, tmp_path / "new" / old.name)]
    names = [yaml.safe_load(texts[template.CONFIG])["champion"]["project"] for texts in both]
    assert names[0] != names[1] and all(re.fullmatch(r"My-clicks-[0-9a-f]{6}", name) for name in names)
    for name in both[0].keys() - {"data.dvc"}:
        assert both[0][name].replace(*names) == both[1][name]
    assert both[0].keys() == {name for name in both[1] if not name.startswith(".git/")}
    upgrade(old)
    assert contents(old) == both[0]


def test_edits_to_every_yaml_file_leave_the_new_settings(old):
    names = [name for name in template.released(1) if name.endswith(".yaml")]
    for name in names:
        (old / name).write_text((old / name).read_text() + "# mine\n")
    upgrade(old)
    for name in set(names) & template.current().keys():
        merged, new = flatten(read(old / name)), flatten(read(ROOT / name))
        assert "# mine" in (old / name).read_text() and merged.keys() == new.keys()
        for key in new.keys() - {"champion.project"}:
            unordered = key.startswith("stages.") and isinstance(new[key], list)
            assert sorted(map(str, merged[key])) == sorted(map(str, new[key])) if unordered else merged[key] == new[key]


def test_data_dvc_keeps_the_hash_and_never_has_one_dep(old):
    tracked = read(old / "data.dvc")
    tracked["outs"][0]["md5"], tracked["deps"] = "mine.dir", tracked["deps"][:1]
    (old / "data.dvc").write_text(yaml.safe_dump(tracked))
    upgrade(old)
    assert read(old / "data.dvc") == {"deps": read(ROOT / "data.dvc")["deps"], "outs": tracked["outs"]}


def test_scripts_that_cannot_run_are_kept_and_named_until_they_are_dealt_with(old):
    edit(old / "pipelines/train.py", "import sys", "import sys  # mine")
    edited = (old / "pipelines/train.py").read_text()
    write(old, {"pipelines/own.py": "from crossfield.console import say\n", "fine.py": "from crossfield import load\n"})
    for _ in range(2):
        with pytest.raises(CrossfieldError, match=r"(?s)train.py.before-upgrade.*own.py imports crossfield.console"):
            upgrade(old)
    assert (old / "pipelines/train.py.before-upgrade").read_text() == edited
    assert (old / "pipelines/train.py").read_text() == (ROOT / "pipelines/train.py").read_text()
    (old / "pipelines/train.py.before-upgrade").unlink()
    (old / "pipelines/own.py").unlink()
    upgrade(old)


def test_a_stop_at_any_file_loses_nothing(old, tmp_path, monkeypatch):
    edit(old / "pipelines/train.py", "import sys", "import sys  # mine")
    edit(old / "dvc.yaml", "[build/report, ", "[mine, build/report, ")
    edit(old / "conf/config.yaml", "seed: 0", "seed: 7\nchampion: {project: mine}")
    whole, writing = write(tmp_path / "whole", contents(old)), files.writing
    Plan(whole, template.released(1), template.current()).write()

    def one_file_only(path):
        if written:
            raise KeyboardInterrupt
        written.append(path)
        return writing(path)

    monkeypatch.setattr(files, "writing", one_file_only)
    for _ in template.current():
        written = []
        with pytest.raises((KeyboardInterrupt, CrossfieldError)):
            upgrade(old)
    assert contents(old) == contents(whole)


def test_refusals_change_nothing(old):
    edit(old / "dvc.yaml", "stages:", "stages: [")
    before = contents(old)
    assert "is not valid YAML" in run("crossfield", "init", old, "--upgrade", ok=False)
    assert "takes no --data" in run("crossfield", "init", old, "--upgrade", "--data", "log.csv", ok=False)
    assert "not a crossfield project" in run("crossfield", "init", old / "typo", "--upgrade", ok=False)
    assert contents(old) == before
    with pytest.raises(CrossfieldError, match="later release"):
        upgrade(write(old, {VERSION: "99\n"}))


@pytest.mark.parametrize("stage", ["sample", "configure", "prepare", "train", "evaluate"])
def test_an_old_stage_asks_for_the_upgrade(old, stage):
    printed = run(sys.executable, f"pipelines/{stage}.py", "lr", cwd=old, ok=False)
    assert ASKS in printed and printed.count("\n") == 1


@pytest.fixture(scope="module")
def release(folder):
    archive = subprocess.run(["git", "archive", "--format=zip", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the git history, which holds the first release")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder / "release")
    return folder / "release"


def test_every_earlier_template_is_kept(release):
    assert all(template.released(version) for version in range(1, version_of(ROOT)))
    assert all((release / name).read_text() == text for name, text in template.released(1).items())


def settings_of(project):
    with chdir(project):
        return flatten(compose.plain(compose.load(["model=lr"])))


def runs_of_the_pipeline(project):
    runs = [r for r in mlflow_runs(project) if r.data.tags["kind"] == "train" and r.data.params.get("seed") == "3"]
    return {r.info.run_id for r in runs if r.data.params["model.name"] == "lr_tuned"}


def test_a_project_of_the_first_release(release, folder):
    project, then = folder / "project", {"PYTHONPATH": str(release / "src")}
    study = ["hydra/sweeper=optuna", "hydra.sweeper.study_name=old"]
    sweep = [sys.executable, "-m", "crossfield", "train", "-m", "model=lr", *study]
    make_log().drop("rating").write_csv("log.csv")
    run(sys.executable, "-m", "crossfield", "init", project, "--data", "log.csv", **then)
    edit(project / "conf/config.yaml", "epochs: 100", "epochs: 2  # enough here")
    edit(project / "conf/config.yaml", "resamples: 1000", "resamples: 100")
    edit(project / "dvc.yaml", "\nmetrics:", "  own:\n    cmd: echo shipped\n    deps: [build/champion]\n\nmetrics:")
    listed = project / "conf/pipeline.yaml"
    listed.write_text(re.sub(r"  \w+: {after.*\n", "", listed.read_text()))
    edit(listed, "models:\n", "models:\n  lr_tuned: {after: data}\n")
    (project / "params.yaml").write_text("seed: 3\n")
    run(*sweep, "hydra.sweeper.n_trials=1", cwd=project, **then)
    run("dvc", "repro", cwd=project, **then)
    (old_run,) = runs_of_the_pipeline(project)
    rows, tracked, settings = make_log(), read(project / "data.dvc")["outs"], settings_of(project)
    predictions = crossfield.load(project / "build/champion").predict(rows)

    assert run("dvc", "repro", cwd=project, ok=False).count(ASKS) == 1
    assert run(*sweep, cwd=project, ok=False).count(ASKS) == 1
    with chdir(project):
        assert "lr_tuned" in str(crossfield.compare(old_run))

    assert "skip the leak check" in run("crossfield", "init", project, "--upgrade")
    assert "epochs: 2  # enough here" in (project / "conf/config.yaml").read_text()
    assert read(listed)["models"].keys() & read(release / "conf/pipeline.yaml")["models"].keys() == set()
    listed.write_text(re.sub(r"  (?!lr_tuned)\w+: {after.*\n", "", listed.read_text()))  # new models would take long
    printed = run("dvc", "repro", cwd=project)
    assert "shipped" in printed and "@champion is version 1" in printed and "@challenger is version 2" in printed
    assert read(project / "data.dvc")["outs"] == tracked and len(read(project / "data.dvc")["deps"]) == 2

    (new_run,) = runs_of_the_pipeline(project) - {old_run}
    with chdir(project):
        assert crossfield.compare(old_run, new_run).write_csv().count("\nlr_tuned") == 2
        assert crossfield.load("models:/crossfield@champion").predict(rows).equals(predictions)

    # A study goes on only with the settings that it had, whatever the defaults are now.
    now = settings_of(project)
    changed = [key for key in settings if now.get(key, settings[key]) != settings[key] and "_target_" not in key]
    as_before = [f"{key}={'null' if settings[key] is None else settings[key]}" for key in changed]
    space = ",".join(f"{key}:'{value}'" for key, value in read(release / "conf/model/lr.yaml")["search"].items())
    as_before = [*(word for word in as_before if ".search." not in word), f"hydra.sweeper.params={{{space}}}"]
    run(*sweep, *as_before, "data.history=false", "hydra.sweeper.n_trials=2", cwd=project)
    trials = optuna.load_study(study_name="old", storage=f"sqlite:///{project}/optuna.db").trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
