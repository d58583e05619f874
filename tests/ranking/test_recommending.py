"""The ranking task, from a log to lists."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from support import RANKERS, make_events, make_log, prepare, rank, table, train

import crossfield
from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.evaluation import tables
from crossfield.experiment.champion import Finals
from crossfield.experiment.promotion import _require_no_worse
from crossfield.serving.ranking import ranking_outputs
from crossfield.settings.run import Champion
from crossfield.system.workspace import Workspace

EVENTS = make_events()
TRAIN, VALID, TEST = EVENTS[:1680], EVENTS[1680:1890], EVENTS[1890:]
NEWCOMER = pl.DataFrame({"user": "new", "item": ["i10", "i12", "i14"], "time": 1_700_000_000 + np.arange(3)})


@pytest.fixture(scope="module")
def runs():
    EVENTS.write_csv("events.csv")
    return {name: rank("events.csv", f"model={name}", f"out=events/{name}/seed0") for name in RANKERS}


def finals(folder):
    return Finals(sorted(Path(folder).iterdir()), Workspace.find(), compose.project().evaluation, Champion())


def plain_figures(lists, rows):
    ndcg, recall = [], []
    for (user,), own in rows.group_by("user"):
        hits = lists.filter(pl.col("item").is_in(own["item"].implode()), user=user)["rank"]
        ndcg.append(sum(1 / np.log2(r + 1) for r in hits) / sum(1 / np.log2(n + 2) for n in range(min(own.height, 10))))
        recall.append(len(hits) / own.height)
    return {"ndcg": np.mean(ndcg), "recall": np.mean(recall)}


@pytest.mark.parametrize("name", RANKERS)
def test_a_runs_figures_are_those_of_its_saved_models_lists(runs, name):
    model, metrics = crossfield.load(runs[name].out), runs[name].metrics
    assert metrics["valid"] == pytest.approx(plain_figures(model.recommend(), VALID))
    assert metrics["test"] == pytest.approx(plain_figures(model.recommend(history=VALID), TEST))
    found = crossfield.evaluate(model, TEST, history=VALID).row(0, named=True)
    assert found["ndcg_at_10"] == pytest.approx(metrics["test"]["ndcg"])
    assert name != "next_item" or found["ndcg_at_10"] > 3 * found["popularity_ndcg_at_10"]
    lists = model.recommend(["u1", "u2"], k=3)
    assert [row["ranking_score"] for row in model.predict(lists.select("user", "item").to_dicts())] == pytest.approx(
        lists["ranking_score"].to_list(), abs=1e-6
    )


def test_the_blend_is_scored_as_it_is_saved_and_order_wins(runs):
    found = finals("events")
    board = found.board
    assert board.winner.name in ("ranking_blend", "next_item") and board.beats_baselines()
    found.main.scored_model(board["ranking_blend"]).save("blend")
    lists = crossfield.load("blend").recommend(history=VALID)
    assert board["ranking_blend"].test == pytest.approx(plain_figures(lists, TEST))
    assert board["next_item"].test["ndcg"] > 1.2 * board["ease"].test["ndcg"]
    assert {"popularity", "recent_popularity"} < set(crossfield.compare(*runs.values())["model"])


def test_new_users_get_their_own_lists_or_what_is_popular_now(runs):
    model = runs["next_item"].model
    ahead = {f"i{n}" for n in range(15, 23)}
    for known in (model.with_history(NEWCOMER), model.fold_in(NEWCOMER), model.with_history(NEWCOMER.drop("time"))):
        assert len(set(known.recommend(["new"], k=3)["item"]) & ahead) >= 2
    rush = pl.DataFrame({"user": [f"u{n}" for n in range(100, 150)], "item": "i7", "time": 1_700_000_000})
    assert model.recommend(["nobody"], k=1, history=rush)["item"].to_list() == ["i7"]


def test_candidates_and_seen_items(runs):
    model, own = runs["ials"].model, TRAIN.filter(user="u1")["item"][0]
    first, second = model.recommend(["u1"], k=2)["item"]
    offered = ["unknown", second, own, first]
    assert model.recommend(["u1"], candidates=offered)["item"].to_list() == [first, second, "unknown"]
    assert own in model.recommend(["u1"], candidates=offered, keep_seen=True)["item"]
    assert model.recommend(["u1"], k=1, seen=pl.DataFrame({"user": "u1", "item": first}))["item"].item() == second
    pairs = pl.DataFrame({"user": "u1", "item": offered})
    assert model.recommend(candidates=pairs).equals(model.recommend(["u1"], candidates=offered))


def test_rows_that_the_history_holds_cannot_judge_it(runs):
    with pytest.raises(CrossfieldError, match="may hold these rows"):
        crossfield.evaluate(runs["ease"].model, TEST, history=TEST)
    with pytest.raises(CrossfieldError, match="may hold these rows"):
        crossfield.evaluate(runs["ease"].model.fold_in(TEST), TEST)
    board = crossfield.compare(runs["ease"].model, runs["next_item"].model, rows=TEST, history=VALID)
    assert board["model"].to_list() == ["next_item", "ease"]
    assert board["ndcg_at_10"][0] == pytest.approx(runs["next_item"].metrics["test"]["ndcg"])


def test_where_users_pick_at_random_no_model_is_said_to_beat_popularity():
    rng, shares = np.random.default_rng(0), 1 / np.arange(5, 205)
    picks = np.concatenate(
        [rng.choice(200, 12, replace=False, p=shares / shares.sum())[rng.permutation(12)] for _ in range(500)]
    )
    pl.DataFrame({"user": np.arange(500).repeat(12), "item": picks, "time": rng.permutation(6000)}).write_csv(
        "random.csv"
    )
    for name in ("ease", "next_item", "ials"):
        rank("random.csv", f"model={name}", f"out=random/{name}/seed0")
    board = finals("random").board
    assert all(board.lead(entry, board["popularity"], board.metric).low <= 0 for entry in board.entries)
    assert not board.beats_baselines()


def test_users_who_come_back_are_offered_their_own_items():
    rng = np.random.default_rng(0)
    user = rng.integers(80, size=2500)
    item = rng.integers(300, size=(80, 6))[user, rng.integers(6, size=2500)]
    rows = pl.DataFrame({"user": user, "item": item, "time": np.arange(2500)})
    rows.write_csv("baskets.csv")
    model = rank("baskets.csv", "model=ease", "out=baskets/ease/seed0").model
    assert "may offer an item again" in tables.as_text((found := finals("baskets")).board).replace("\n   ", "")
    own = set(rows.head(2000).filter(user=3)["item"].cast(str))
    assert set(found.winner().recommend([3], k=len(own))["item"]) == own
    assert not own & set(model.recommend([3], keep_seen=False)["item"])
    assert not prepare(
        *table("baskets.csv", "data.user=user", "data.item=item", "data.repeats=false")
    ).catalogue.repeats


def test_users_who_each_come_once_are_judged_on_their_later_events():
    sittings = EVENTS.sort("user", "time").with_columns(time=pl.int_range(pl.len()))
    sittings.write_csv("sittings.csv")
    result = rank("sittings.csv", "model=next_item")
    assert result.metrics["valid"]["ndcg"] > 0.3
    found = crossfield.evaluate(result.model, sittings[1680:1890])
    assert found["ndcg_at_10"].item() == pytest.approx(result.metrics["valid"]["ndcg"])


def test_a_network_ranks_from_sampled_negatives_and_offers_new_items():
    rng = np.random.default_rng(0)
    user = rng.integers(100, size=2000)
    item = 4 * rng.integers(60, size=2000) + user % 4
    rows = pl.DataFrame({"user": user, "item": item, "time": np.arange(2000), "genre": [f"g{n % 4}" for n in item]})
    rows.with_columns(dwell=rng.random(2000)).write_csv("genres.csv")
    for name in ("fm", "ipnn"):
        result = rank("genres.csv", f"model={name}", "fit.epochs=4", "data.repeats=false")
        assert result.model.encoder.columns == ["user", "item", "genre"] and result.metrics["test"]["recall"] > 0.12
        new = pl.DataFrame({"item": list("abcd"), "genre": [f"g{n}" for n in range(4)]})
        assert result.model.recommend([0, 1, 2, 3], k=1, candidates=new)["item"].to_list() == list("abcd")


def test_kinds_of_event_make_a_click_job():
    log = make_log()
    log.select(
        "user",
        "item",
        event=pl.when(click=0)
        .then(pl.lit("view"))
        .when(pl.col("price") > 3)
        .then(pl.lit("Cart"))
        .otherwise(pl.lit("buy")),
    ).write_csv("kinds.csv")
    dataset = prepare(*table("kinds.csv", "data.label=event", "data.positive=[cart,buy]", "data.split.by=time"))
    assert dataset.train["label"].tolist() == log["click"].head(3200).to_list()


def test_a_champion_orders_by_its_ranker_and_predicts_with_its_winner(log):
    for name in ("lr", "ease"):
        train(log, f"model={name}", "data.history=true", f"out=both/{name}/seed0")
    found = finals("both")
    found.champion(None).save("champion")
    champion, context = crossfield.load("champion"), {"device": "phone", "price": 2.0}
    lists = champion.recommend(["001", "002"], k=5, context=context)
    assert lists["item"].equals(champion.ranker.recommend(["001", "002"], k=5)["item"])
    rows = lists.select("user", "item", **{name: pl.lit(value) for name, value in context.items()})
    rows = rows.join(make_log().select("item", "genres").unique(), on="item", maintain_order="left")
    assert lists["click_probability"].to_list() == pytest.approx(champion.predict(rows)["click_probability"].to_list())
    assert champion.recommend(["001"], by_prediction=True)["click_probability"].is_sorted(descending=True)
    assert sum(record["winner"] for record in tables.as_records(found.board)) == 1


def test_a_ranking_network_alone_beside_click_models_is_scored_and_not_shipped():
    EVENTS.with_columns(click=pl.int_range(pl.len()) % 5 > 0).write_csv("beside.csv")
    for name, *more in (["lr"], ["fm", "+model.task=ranking"]):
        rank("beside.csv", f"model={name}", "data.label=click", "fit.epochs=1", f"out=beside/{name}/seed0", *more)
    found = finals("beside")
    assert found.champion(None).ranker is None and found.winner().ranker is None
    assert found.board.ranking.winner.name == "fm" and "recommends by prediction" in tables.as_text(found.board)


def test_lists_of_different_lengths_are_not_compared(runs):
    with pytest.raises(CrossfieldError, match=r"differ in evaluation\.k"):
        crossfield.compare(runs["ease"], rank("events.csv", "model=ease", "evaluation.k=50"))
    EVENTS.with_columns(click=pl.int_range(pl.len()) % 3 > 0).write_csv("mixed.csv")
    for settings in (["model=ease", "evaluation.k=50"], ["model=ease"], ["model=lr"]):
        rank("mixed.csv", "data.label=click", *settings)
    assert "ndcg_at_10" in crossfield.compare()  # with none named, the latest ranking run sets the length
    assert (
        crossfield.compare(runs["ease"].model, runs["ials"].model, rows=TEST.filter(user=TEST["user"][0])).height == 2
    )


def test_plays_with_no_time_are_not_taken_for_copies():
    rng = np.random.default_rng(0)
    user = rng.integers(80, size=2000)
    pl.DataFrame({"user": user, "item": rng.integers(300, size=(80, 6))[user, rng.integers(6, size=2000)]}).write_csv(
        "plays.csv"
    )
    dataset = prepare(*table("plays.csv", "data.user=user", "data.item=item"))
    assert dataset.catalogue.repeats and len(dataset.train) == 1600


def test_promotion_refuses_a_worse_ranker_and_rows_that_match_nothing(runs):
    good, options = runs["next_item"].model, compose.project().evaluation
    with pytest.raises(CrossfieldError, match="next to none"):
        _require_no_worse(
            [("newcomer", good), ("champion", good)], TEST.with_columns(pl.col("item") + "x"), None, options
        )
    labelled = EVENTS.with_columns(click=pl.int_range(pl.len()) % 5 > 0)
    labelled.write_csv("labelled.csv")
    lr, ranker = (rank("labelled.csv", f"model={name}", "data.label=click").model for name in ("lr", "next_item"))
    models = [("newcomer", replace(ranker, outputs=ranking_outputs([-1.0]))), ("champion", ranker)]
    with pytest.raises(CrossfieldError, match="recommends worse"):
        _require_no_worse([(name, replace(lr, ranker=own)) for name, own in models], labelled[1890:], None, options)


def test_a_slice_of_the_rows_has_an_ideal_list_of_its_own(runs):
    model, rows = runs["next_item"].model, VALID.with_columns(half=pl.int_range(pl.len()) % 2)
    found = crossfield.evaluate(model, rows, by="half")["ndcg_at_10"][1]
    assert found == pytest.approx(plain_figures(model.recommend(), rows.filter(half=1))["ndcg"])


def test_a_history_that_holds_the_rows_is_noticed_however_rare_the_clicks():
    ignored = EVENTS.join(pl.DataFrame({"later": range(1, 121)}), how="cross")
    ignored = ignored.select("user", "item", pl.col("time") + pl.col("later"), click=0)
    rows = pl.concat([EVENTS.with_columns(click=1), ignored]).sort("time")
    rows.head(50_000).write_csv("ads.csv")
    model, later = rank("ads.csv", "model=ease", "data.label=click", "data.repeats=true").model, rows[50_000:60_000]
    with pytest.raises(CrossfieldError, match="may hold these rows"):
        crossfield.evaluate(model, later, history=later)


def test_a_champion_saved_with_a_history_is_not_compared_on_it(runs):
    EVENTS.with_columns(click=pl.int_range(pl.len()) % 5 > 0).write_csv("liked.csv")
    champion = replace(rank("liked.csv", "model=lr", "data.label=click").model, ranker=runs["ease"].model)
    later = pl.read_csv("liked.csv")[1890:]
    champion.with_history(later).save("fresh")
    with pytest.raises(CrossfieldError, match="may hold these rows"):
        crossfield.compare("fresh", champion, rows=later)


def test_a_champion_of_one_factorization_folds_in_events_with_no_rating(runs):
    EVENTS.with_columns(stars=pl.int_range(pl.len()) % 5 + 1).write_csv("rated.csv")
    winner, ranker = rank("rated.csv", "model=mf_als", "data.rating=stars", "fit.epochs=1").model, runs["ease"].model
    lists = replace(winner, ranker=ranker).fold_in(NEWCOMER).recommend(["new"])
    assert lists["item"].equals(ranker.fold_in(NEWCOMER).recommend(["new"])["item"])
