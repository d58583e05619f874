"""History features against a plain, slow twin, and against every way of seeing an outcome too soon."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import MODELS, ROLES, make_log, prepare, run, table, train

import crossfield
from crossfield.data.hashing import mixed
from crossfield.errors import CrossfieldError

KEYS = "data.history.keys=[user,item,[user,device]]"
HOUR = 3600


def tied_log(rows=400, seed=0):
    """Users whose rows share moments, and are spread over the whole period."""
    log = make_log(rows, users=12, items=15, seed=seed).drop("genres", "price")
    return log.with_columns(time=1_600_000_000 + HOUR * pl.Series(np.random.default_rng(seed).integers(40, size=rows)))


def prepared(rows, folder, *overrides):
    rows.write_csv(folder / "log.csv")
    return prepare(*table(folder / "log.csv", *ROLES, "data.split.by=user_time", KEYS, *overrides))


def features(dataset, part):
    fields = [field for field in dataset.encoder.fields if field.kind == "numeric"]
    return {field.name: values for field, values in zip(fields, part["numbers"].T, strict=True) if field.history}


def twin(row, events, delay=0):
    """The features of one row, from lists."""

    def alike(key, to, before):
        return [e for e in events if e["time"] < before and all(e[name] == to[name] for name in key)]

    def excess(event):
        return event["rating"] - np.mean([e["rating"] for e in events if e["time"] <= event["time"]])

    excesses = {id(event): excess(event) for event in events}

    def rate(key, to, before):
        own = alike(key, to, before)
        return sum(excesses[id(e)] for e in own) / (len(own) + 5)

    found = {}
    for key in (("user",), ("item",), ("user", "device")):
        own = alike(key, row, row["time"] - delay)
        others = [other for other in (("user",), ("item",)) if other != key]
        surprises = np.array([excesses[id(e)] - sum(rate(other, e, e["time"]) for other in others) for e in own])
        moments = sorted({e["time"] for e in own}, reverse=True)
        values = {"count": len(own), "rate": rate(key, row, row["time"] - delay)}
        values |= {"surprise": surprises.sum() / (len(own) + 5), "gap": row["time"] - moments[0] if own else np.nan}
        for half_life in (1, 5, 20):
            weights = np.array([0.5 ** (moments.index(e["time"]) / half_life) for e in own])
            values[f"recent_{half_life}"] = weights @ surprises / (weights.sum() + 1)
        found |= {f"_{'*'.join(key)}_{name}": value for name, value in values.items()}
    return found


@pytest.mark.parametrize("delay", [0, 3])
def test_features_equal_the_twin(delay, tmp_path):
    log = tied_log(300)
    dataset = prepared(log, tmp_path, "data.history.stale=0", f"data.history.delay={delay}h")
    rows, items, visible = log.to_dicts(), dataset.encoder.vocabularies["item"].to_list(), []
    for part in (dataset.train, dataset.valid, dataset.test):
        visible = visible + [rows[n] for n in part["row_id"]]
        training = [rows[n] for n in dataset.train["row_id"]]
        for fields, events in [(part, visible), *([(part.stale, training)] if part.stale else [])]:
            found = features(dataset, fields)
            for position in range(0, len(part), len(part) // 6):
                row = rows[part["row_id"][position]]
                expected = twin(row, events, delay * HOUR)
                assert_allclose([own[position] for own in found.values()], [expected[n] for n in found], atol=1e-5)
                earlier = (e for e in events if e["user"] == row["user"] and e["time"] < row["time"] - delay * HOUR)
                liked = sorted(((e["time"], items.index(e["item"])) for e in earlier if e["click"]), reverse=True)
                recent = fields["recent"][position]
                assert (recent[recent >= 0] - dataset.encoder.layout.offsets[1] - 1).tolist() == [
                    n for _, n in liked[:20]
                ]


@pytest.mark.parametrize("seed", range(3))
def test_no_outcome_at_or_after_a_rows_time_changes_its_features(seed, tmp_path):
    log, rng = tied_log(seed=seed), np.random.default_rng(seed)
    late = pl.col("time") >= 1_600_000_000 + HOUR * int(rng.integers(33, 39))
    changed = log.with_columns(
        rating=pl.when(late).then(5.5 - pl.col("rating")).otherwise("rating"),
        click=pl.when(late).then(1 - pl.col("click")).otherwise("click"),
    )
    first, second, until = prepared(log, tmp_path), prepared(changed, tmp_path), log.filter(late)["time"].min() * 10**6
    for name in ("train", "valid", "test"):
        ours, theirs = getattr(first, name), getattr(second, name)
        early = ours["time"] <= until
        for array in ("numbers", "recent"):
            assert_array_equal(ours[array][early], theirs[array][early])
    assert not np.array_equal(first.test["numbers"], second.test["numbers"], equal_nan=True)


def test_a_later_part_changes_nothing_in_an_earlier_one(tmp_path):
    log = tied_log()
    first = prepared(log, tmp_path)
    in_test = pl.int_range(pl.len()).is_in(first.test["row_id"].tolist())
    second = prepared(log.with_columns(rating=pl.when(in_test).then(0.5).otherwise("rating")), tmp_path)
    for part in ("train", "valid"):
        assert_array_equal(getattr(first, part)["numbers"], getattr(second, part)["numbers"])


@pytest.fixture(scope="module")
def timed(folder):
    tied_log(2000).write_csv("tied.csv")
    return train("tied.csv", "model=din", "data.split.by=user_time", KEYS)


def test_serving_gives_both_of_evaluations_scores(timed):
    log, model = tied_log(2000), crossfield.load(timed.out)
    for part, history in (("test", log), ("stale_test", None)):
        seen = pl.read_parquet(timed.out / f"scores/{part}.parquet")
        found = model.predict(log[seen["row_id"]].drop("rating", "click"), history=history)
        assert_allclose(found["click_probability"], seen["click_probability"], atol=1e-6)
    log[seen["row_id"]].write_csv("test.csv")
    printed = run("crossfield", "evaluate", timed.out, "test.csv", "--history", "tied.csv")
    assert f'"auc": {timed.metrics["test"]["auc"]:.5f}'[:-1] in printed


def test_a_served_row_sees_only_what_came_strictly_before(timed):
    rng, model = np.random.default_rng(0), timed.model
    later = tied_log(300, seed=1).with_columns(pl.col("time") + 20 * HOUR, user=pl.col("user").replace("003", "new"))

    def score(row, history):
        return model.predict(row, history=history)["click_probability"][0]

    for row in (later[int(n)] for n in rng.integers(300, size=8)):
        before = later.filter(pl.col("time") < row["time"][0])
        flipped = later.filter(pl.col("time") >= row["time"][0]).with_columns(rating=0.5, click=1 - pl.col("click"))
        assert (
            score(row, later) == score(row, before) == score(row, pl.concat([flipped, before], how="vertical_relaxed"))
        )
    newcomer = later.filter(user="new").sort("time")[-1].drop("time")
    assert score(newcomer, later) == score(
        newcomer.with_columns(time=None), pl.concat([later.reverse()[:150], later[:150]])
    )
    assert score(newcomer, later) != score(newcomer, None)
    assert model.with_history(later).with_history(later).predict(later).equals(model.predict(later, history=later))


@pytest.mark.parametrize("context", [{}, {"time": 1_600_000_000 + 25 * HOUR}])
def test_recommend_scores_as_predict_does_and_leaves_out_the_history(timed, context):
    later = tied_log(40, seed=2).with_columns(pl.col("time") + 20 * HOUR, user=pl.lit("new"))[:5]
    context = context | {"device": "desk"}
    found = timed.model.recommend(["new"], k=20, context=context, history=later, keep_seen=False)
    assert set(found["item"]) == {str(n + 1) for n in range(15)} - set(later["item"])
    pairs = found.select("user", "item", **{name: pl.lit(value) for name, value in context.items()})
    assert_allclose(found["click_probability"], timed.model.predict(pairs, history=later)["click_probability"], 1e-6)


def test_faults_are_named(timed, tmp_path):
    with pytest.raises(CrossfieldError, match="no column 'time'"):
        timed.model.with_history(tied_log().drop("time"))
    with pytest.raises(CrossfieldError, match="no column 'rating'"):
        timed.model.with_history(tied_log().drop("rating"))
    assert "cannot carry its history" in run("crossfield", "export", timed.out, "--out", tmp_path, ok=False)
    for wrong, message in {
        "keys=[clicks]": "among the fields",
        "features=[mean]": "features",
        "delay=soon": "delay",
    }.items():
        with pytest.raises(CrossfieldError, match=message):
            train("tied.csv", f"data.history.{wrong}")


def test_without_a_time_rows_get_the_other_folds(tmp_path):
    log = tied_log().drop("time")
    log.write_csv(tmp_path / "log.csv")
    settings = ["data.time=null", "data.history.keys=[user]"]
    dataset = prepare(*table(tmp_path / "log.csv", *ROLES, *settings))
    rows = log[dataset.train["row_id"]]
    user, excess = rows["user"].to_numpy(), (rows["rating"] - rows["rating"].mean()).to_numpy()
    fold = mixed(np.arange(rows.height)) % 10
    for part, others in ((dataset.train, fold[:, None] != fold), (dataset.test, True)):
        alike = (log["user"].to_numpy()[part["row_id"]][:, None] == user) & others
        assert_allclose(part["numbers"].T, [alike.sum(1), alike @ excess / (alike.sum(1) + 1)], atol=1e-5)
    model = train(tmp_path / "log.csv", "model=lr", *settings).model
    assert model.predict(log, history=log).equals(model.predict(log))  # which would hold each row's own outcome


def test_a_cross_is_kept_only_if_it_helps(tmp_path):
    rng = np.random.default_rng(0)
    user, item, shelf, noise = (rng.integers(size, size=20_000) for size in (200, 300, 8, 8))
    click = rng.normal(size=(200, 8))[user, shelf] + rng.normal(size=300)[item] + rng.normal(size=20_000) > 0
    columns = {"user": user, "item": item, "shelf": shelf.astype("U") + "s", "noise": noise.astype("U") + "n"}
    pl.DataFrame(columns | {"click": click, "time": 1_600_000_000 + np.arange(20_000)}).write_csv(tmp_path / "log.csv")
    for time in ("data.time=time", "data.ignore=[time]"):
        roles = ["data.label=click", "data.user=user", "data.item=item", time, "data.history=true"]
        assert prepare(*table(tmp_path / "log.csv", *roles)).summary["history"] == ["user", "item", "user x shelf"]


@pytest.mark.parametrize("time", ["data.time=time", "data.ignore=[time]"])
@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n not in ("lr", "gbdt"))) for n in MODELS]
)
def test_on_pure_noise_every_model_stays_at_chance(name, time, tmp_path):
    if name in ("din", "mf_time") and "ignore" in time:
        pytest.skip("it needs a time")
    log = tied_log(12_000).drop("rating").with_columns(click=np.random.default_rng(1).integers(2, size=12_000))
    log.with_columns(id=pl.int_range(pl.len()).shuffle(0)).write_csv(tmp_path / "log.csv")
    roles = ["data.label=click", "data.user=user", "data.item=item", time, "data.history.keys=[user,item,[user,item]]"]
    result = crossfield.train(
        *table(tmp_path / "log.csv", *roles, "data.split.test=0.4", f"model={name}", "fit.epochs=4")
    )
    assert result.metrics["test"]["auc"] == pytest.approx(0.5, abs=0.03)


def test_a_continued_model_has_the_old_events_and_the_new(tmp_path):
    log = make_log()
    log.head(3000).write_csv(tmp_path / "old.csv")
    log.write_csv(tmp_path / "all.csv")
    old = train(tmp_path / "old.csv", "model=din", KEYS)
    new = train(tmp_path / "all.csv", "model=din", KEYS, f"fit.start={old.out}")
    assert len(new.model.encoder.history.events) == 3200
    with pytest.raises(CrossfieldError, match=r"data\.history\.delay=0"):
        train(tmp_path / "all.csv", "model=din", "data.history.delay=2d", f"fit.start={old.out}")
    board = crossfield.compare(new.model, rows=log.tail(400), history=log)
    assert board["auc"][0] == pytest.approx(new.metrics["test"]["auc"])


def test_a_row_cannot_be_judged_on_a_history_that_may_hold_it(timed, tmp_path):
    later = tied_log(300, seed=3).with_columns(pl.col("time") + 50 * HOUR)
    timed.model.with_history(later).save(tmp_path / "model")
    for rows in (later.drop("time"), later.with_columns(pl.col("time").shift())):
        with pytest.raises(CrossfieldError, match="its own outcome"):
            crossfield.compare(tmp_path / "model", rows=rows)
    assert not any("ndcg" in name for name in crossfield.evaluate(timed.model, later, history=later).columns)


def test_events_are_corrected_and_neither_lost_nor_doubled(timed):
    def outcomes(model):
        return sorted(model.encoder.history.events.outcome)

    log = tied_log(2000)
    assert outcomes(timed.model.with_history(log.with_columns(rating=1.5))) == [1.5] * 2000
    assert timed.model.with_history(log.clear()) is timed.model
    settings = ["data.user=null", "data.ignore=[user]", "data.history.keys=[item,[item,device]]", "data.hash_buckets=2"]
    anonymous, day = train("tied.csv", "model=lr", *settings).model, log.head(300).with_columns(time=1_700_000_000)
    in_two = anonymous.with_history(day[:150]).with_history(day[150:])
    assert outcomes(in_two) == outcomes(anonymous.with_history(day)) == outcomes(in_two.with_history(day))
    assert len(in_two.encoder.history.events.columns[0].values) == 15  # hashed items keep their own pasts
