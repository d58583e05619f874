"""`fit.start`: a saved model goes on with new rows."""

import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
import yaml
from numpy.testing import assert_allclose
from support import ROLES, ROOT, make_log, table

import crossfield
from crossfield.config import compose, pipeline
from crossfield.data.dataset import Dataset
from crossfield.data.prepare import prepare
from crossfield.data.reading.cells import numbered
from crossfield.errors import CrossfieldError
from crossfield.experiment.record import LEFT_OUT, RunFolder
from crossfield.experiment.refit import refit_on_all_rows
from crossfield.experiment.run import Job
from crossfield.experiment.seeds import seed_job, train_seeds
from crossfield.models.growing import source_rows

ROW = pl.int_range(pl.len())
# Ten users leave after the old rows, and ten take their place.
LOG = make_log(6000).with_columns(
    user=pl.when((ROW >= 4500) & (pl.col("user") < "010")).then("new" + pl.col("user")).otherwise("user")
)
OLD, NEW, LATER = LOG[:4500], LOG[4500:5600], LOG[5600:]
UNTIMED = "data.time=null", "data.ignore=[time]"


def job(rows, *overrides):
    path = Path(f"{rows.hash_rows().sum()}.csv")
    rows.write_csv(path)
    return Job(compose.run_settings(table(path, *ROLES, "fit.epochs=12", *overrides)), tracked=False)


def saved(name):
    """A model that has learned the old rows, but for its test part."""
    out = Path(name)
    if not out.exists():
        job(OLD, f"model={name}", "fit.refit=true", f"out={out}").train()
    return out / "refit"


def continued(name, rows=NEW, *overrides):
    return job(rows, f"model={name}", f"fit.start={saved(name)}", *overrides)


def auc(model, rows):
    return crossfield.evaluate(model, rows)["auc"][0]


@pytest.mark.parametrize("name", ["lr", "fm", "fnn", "ipnn", "mf_als", "mf_sgd", "mf_time"])
def test_new_ids_are_learned_and_old_ones_kept(name):
    start, model = crossfield.load(saved(name)), continued(name).train().model
    users = model.encoder.vocabularies["user"]
    assert users[:60].equals(start.encoder.vocabularies["user"]) and users[60:].str.starts_with("new").sum() == 10
    assert [field.edges for field in model.encoder.fields] == [field.edges for field in start.encoder.fields]
    newcomers = NEW.filter(pl.col("user").str.starts_with("new"))
    assert auc(model, newcomers) > auc(start, newcomers)
    assert auc(model, LATER) > auc(start, LATER) - 0.02  # 400 rows tell no more

    before, after = (each.members[0].scorer.state_dict() for each in (start, model))
    gone = np.flatnonzero(users < "010") + 1
    for key in {"table", "vectors", "biases"} & set(before):
        assert_allclose(after[key][gone], before[key][gone], atol=1e-6)


def test_the_catalogue_and_the_seen_rows_are_merged():
    run = continued("mf_als", NEW, "fit.refit=true")
    model = crossfield.load(run.train().out / "refit")
    learned = pl.concat([OLD[:4050], NEW[: -len(run.dataset.test)]])
    assert model.trained.rows == learned.height == model.trained.counts[: model.encoder.layout.sizes[0]].sum()
    for user in ("003", "030", "new003"):
        unseen = set(LOG["item"]) - set(learned.filter(user=user)["item"])
        assert set(model.recommend([user], k=50)["item"]) == unseen
    for rows in (OLD[:500], NEW[:500]):
        with pytest.raises(CrossfieldError, match="has seen about"):
            crossfield.compare(run.out / "refit", rows=rows)


@pytest.mark.parametrize("options", [(), UNTIMED], ids=["timed", "untimed"])
def test_a_whole_log_is_as_good_as_its_new_rows(options):
    wide = make_log(6000, users=900, items=700)  # few rows repeat by chance
    job(
        wide[:5000], "model=mf_als", "fit.refit=true", "data.split.test=0.001", "data.label=null", "out=wide", *options
    ).train()
    whole = job(wide, "model=mf_als", "fit.start=wide/refit", "data.label=null", *options).dataset
    assert whole.summary["start"]["skipped"] == pytest.approx(5000, abs=6)
    assert min(part["row_id"].min() for part in (whole.train, whole.valid, whole.test)) >= 4994
    assert len(whole.train) == pytest.approx(800, abs=6)


def test_the_whole_logs_split_stays_if_it_holds_out_only_new_rows():
    start = saved("lr").with_name("model")  # it trained on 3,600 rows, and validated on the next 450
    plain, going_on = job(LOG, "model=lr").dataset, job(LOG, "model=lr", f"fit.start={start}").dataset
    assert going_on.summary["rows"]["test"] == plain.summary["rows"]["test"]
    assert len(going_on.train) == pytest.approx(len(plain.train) - 3600, abs=2)
    validated = going_on.trained.count_seen(
        going_on.encoder.clean(numbered(LOG[3620:4020], "row", 1), ("time",)), going_on.encoder
    )
    assert going_on.trained.seen_share([validated]) > 0.9


def test_rows_that_were_trained_on_cannot_choose_epochs():
    NEW.write_csv("new.csv")
    OLD[3000:3450].write_csv("trained.csv")
    OLD[3610:4040].write_csv("validated.csv")
    given = ["data=table", *ROLES, "model=lr", "data.train=new.csv"]
    with pytest.raises(CrossfieldError, match=r"has trained on about 100% of the rows of data\.valid"):
        crossfield.train(*given, "data.valid=trained.csv", f"fit.start={saved('lr')}")
    Job(compose.run_settings([*given, "data.valid=validated.csv", f"fit.start={saved('lr').with_name('model')}"]))


@pytest.mark.parametrize(
    ("rows", "overrides", "message"),
    [
        (NEW, ["model=ipnn"], r"ipnn is a crossfield\.PNN, and fit\.start \(fm\) has none: it holds crossfield\.FM"),
        (NEW, ["model.dim=4"], r"it has model\.dim=16"),
        (NEW, ["model=gbdt"], "gbdt cannot continue"),
        (NEW.drop("price"), [], r"no column 'price' \(a field of fit\.start\)"),
        (NEW, ["data.item=device"], r"fit\.start has data\.item=item"),
        (NEW, ["data.positive=0"], r"fit\.start has data\.positive=null, not \[0\]"),
        (NEW, ["+data.fields.price=categorical"], "no categorical field 'price'"),
        (NEW, ["fit.start=nowhere"], "not a saved model"),
        (OLD[:3000], [], "all of these rows already"),
    ],
)
def test_a_mismatch_gets_one_error(rows, overrides, message):
    with pytest.raises(CrossfieldError, match=message):
        continued("fm", rows, *overrides)


def test_a_blend_gives_the_member_that_matches():
    blend, others = crossfield.load(saved("fm")), [crossfield.load(saved(name)) for name in ("lr", "mf_sgd", "mf_time")]
    blend.name, blend.members = "blend", [*blend.members, *(other.members[0] for other in others)]
    blend.members[2:] = [type(m).of_class(type(m.scorer), m.settings, blend.encoder.layout) for m in blend.members[2:]]
    for member, other in zip(blend.members[2:], others[1:], strict=True):
        member.scorer.load_state_dict(other.members[0].scorer.state_dict())
    blend.facts = {"made_of": [f"{name}-table-seed0" for name in ("fm", "lr", "mf_sgd", "mf_time")]}
    blend.save("blend")
    for name, other in zip(("lr", "mf_sgd", "mf_time"), others, strict=True):
        found = job(NEW, f"model={name}", "fit.start=blend").start.scorer
        torch.testing.assert_close(found.state_dict(), other.members[0].scorer.state_dict())


@pytest.mark.parametrize("name", ["fm", "mf_als"])
def test_a_released_model_can_be_continued(name):
    start = ROOT / "tests/serving/saved/format1" / name
    result = job(NEW, f"model={name}", "model.dim=2", "data.calendar=[weekday]", f"fit.start={start}").train()
    assert "no record of its rows" in RunFolder(result.out).record.notes[0]
    assert result.model.encoder.layout.sizes[0] > crossfield.load(start).encoder.layout.sizes[0]


def test_the_recipe_follows_the_starts_content_and_not_its_place():
    copy = shutil.copytree(saved("lr"), "copy")
    starts = saved("lr"), copy, saved("lr").with_name("model")
    first, moved, other = (job(NEW, "model=lr", f"fit.start={start}").recipe for start in starts)
    assert first == moved != other


def test_a_start_may_be_a_run_in_mlflow():
    OLD.write_csv("old.csv")
    result = crossfield.train(*table("old.csv", *ROLES, "model=lr", "fit.epochs=2"))
    by_uri, by_folder = (job(NEW, "model=lr", f"fit.start={s}") for s in (f"runs:/{result.run_id}", result.out))
    assert by_uri.recipe == by_folder.recipe


def test_a_users_network_keeps_its_own_tables():
    Path("conf/model").mkdir(parents=True, exist_ok=True)
    Path("conf/model/two.yaml").write_text("defaults: [fm]\n_target_: two_tables.Net\nname: two\n")
    Path("two_tables.py").write_text("""
from torch import nn
from crossfield.models.base import Network

class Net(Network):
    def __init__(self, layout, *, dim: int):
        super().__init__(layout, dim)
        self.users, self.items = nn.Embedding(layout.sizes[0], 1), nn.Embedding(layout.offsets[-1], 1)
        self.layers = nn.Sequential(nn.Flatten(), nn.LazyLinear(8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 1))

    def forward(self, ids):
        return (self.layers(self.embed(ids)) + self.users(ids[:, 0]) + self.items(ids[:, 1])).flatten() + self.bias
""")
    run = continued("two")
    start, grown = run.start.scorer, run.fitting().member.scorer
    assert torch.equal(grown.items.weight, start.items.weight[source_rows(start.layout, grown.layout)])
    assert auc(run.train().model, LATER) > 0.55


def test_the_pipeline_continues_and_refits(tmp_path, monkeypatch):
    start = saved("fm").resolve()
    monkeypatch.chdir(tmp_path)
    NEW.write_csv("new.csv")
    monkeypatch.setattr(pipeline, "_require_written_first", lambda _: None)
    roles = dict(role.removeprefix("data.").split("=") for role in ROLES)

    def stages(source):
        Path("params.yaml").write_text(
            yaml.safe_dump(
                {"data": "table", "fit": {"start": str(source)}}
                | {f"data.{k}": v for k, v in (roles | {"path": "new.csv"}).items()}
            )
        )
        return pipeline.resolve()

    assert stages(start)["train_fm"]["start"] != stages(start.with_name("model"))["train_fm"]["start"]
    assert stages("models:/clicks/3")["train_fm"]["start"] == "models:/clicks/3"
    for source, message in (("models:/clicks@champion", "Name its version"), ("build/champion", "Copy it out")):
        with pytest.raises(CrossfieldError, match=message):
            stages(source)

    fm, gbdt = (
        compose.run_settings(table("new.csv", *ROLES, f"model={m}", f"fit.start={start}")) for m in ("fm", "gbdt")
    )
    prepare(fm.data, data := Path("build/data"))
    for run in (fm, gbdt):
        train_seeds([run], Dataset(data), Path("build", run.model["name"]), data)
    assert "cannot continue" in Path("build/gbdt", LEFT_OUT).read_text()
    refitted = refit_on_all_rows(seed_job(fm, Dataset(data), Path("build/fm"), data), RunFolder(Path("build/fm/seed0")))
    assert refitted.trained.rows == crossfield.load(start).trained.rows + NEW.height
