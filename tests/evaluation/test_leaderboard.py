import numpy as np
import polars as pl
import pytest
from onnxruntime import InferenceSession
from portable import encode
from sklearn import metrics as sk
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import ROLES, make_log, mlflow_runs, run, served, table, train

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.evaluation import report, tables
from crossfield.experiment import comparison, tracking
from crossfield.experiment.champion import Finals
from crossfield.experiment.record import RunFolder
from crossfield.serving.export import export
from crossfield.settings.run import Champion, Evaluation
from crossfield.system.workspace import Workspace

OPTIONS = Evaluation(resamples=200, k=5, ranking_pairs=10**6)


def leaderboard(runs):
    return comparison.of_runs(runs, OPTIONS, {}, None)


@pytest.fixture(scope="module")
def runs(log):
    models = [f"model={name} seed={seed} out={name}/seed{seed}" for name in ("lr", "fm", "mf_als") for seed in (0, 1)]
    return [
        RunFolder(train(log, *overrides.replace("=mf_als ", "=mf_als model.dim=1 ").split(), "fit.epochs=8").out)
        for overrides in models
    ]


def test_entries_and_verdicts(runs):
    board, test = leaderboard(runs), make_log().tail(400)
    entries = {entry.name: entry for entry in board.entries}
    assert set(entries) == {"lr", "fm", "mf_als", "blend", "constant", "bias_only"}
    aucs = [
        sk.roc_auc_score(test["click"], crossfield.load(r.folder).predict(test)["click_probability"]) for r in runs[2:4]
    ]
    assert entries["fm"].test["auc"] == pytest.approx(np.mean(aucs))
    assert entries["fm"].spread["auc"] == pytest.approx(np.std(aucs, ddof=1))
    train_rows = make_log().head(3200)
    rate = train_rows["click"].mean()
    assert entries["constant"].test["log_loss"] == pytest.approx(sk.log_loss(test["click"], np.full(400, rate)))
    ridge = make_pipeline(OneHotEncoder(), Ridge(alpha=5)).fit(train_rows["user", "item"], train_rows["rating"])
    expected = sk.root_mean_squared_error(test["rating"], ridge.predict(test["user", "item"]))
    assert entries["bias_only"].test["rmse"] == pytest.approx(expected, abs=1e-3)
    assert board.winner.valid["auc"] == max(entry.valid["auc"] for entry in board.entries)
    assert board.contests[0].gaps["lr"].high < 0


def test_saved_blend_gives_the_leaderboards_figures(runs, folder):
    finals = Finals([folder / name for name in ("lr", "fm", "mf_als")], Workspace.find(), OPTIONS, Champion())
    comparison.write_results(finals.board, folder / "report", "log")
    with tracking.opened(Workspace.find(), "crossfield") as store:
        finals.log(store, folder / "report")
    blend = finals.board["blend"]
    make_log().tail(400).write_csv("test.csv")
    run_id = next(r.info.run_id for r in mlflow_runs() if r.info.run_name.startswith("blend"))
    found = crossfield.evaluate(f"runs:/{run_id}/model", "test.csv").row(0, named=True)
    for name in ("auc", "log_loss", "rmse", "user_auc"):
        assert found[name] == pytest.approx(blend.test[name], abs=1e-6)
    saved, rows = crossfield.load(f"runs:/{run_id}/model"), make_log(30, users=99, seed=5)
    export(saved, folder / "onnx")
    outputs = InferenceSession(folder / "onnx/model.onnx").run(None, {"ids": encode(folder / "onnx", rows.to_dicts())})
    np.testing.assert_allclose(np.transpose(outputs), saved.predict(rows).select(saved.outputs.names), atol=1e-5)
    with served(f"runs:/{run_id}/model") as post:
        np.testing.assert_allclose(post(rows.to_dicts()), np.transpose(outputs), atol=1e-5)
    logged = next(r for r in mlflow_runs() if r.info.run_id == run_id).data
    assert logged.tags["kind"] == "blend" and "model.weights.rating.mf_als-table-seed0" in logged.params
    assert runs[4].record.run_id in logged.tags["mlflow.note.content"]
    assert set(crossfield.compare()["model"]) == {entry.name for entry in finals.board.entries}


def test_other_rows_are_refused_and_other_encodings_are_not(runs, log):
    with pytest.raises(CrossfieldError, match="different"):
        leaderboard([runs[0], RunFolder(train(log, "model=lr", "data.split.by=random").out)])
    board = leaderboard([runs[0], RunFolder(train(log, "model=lr", "data.min_count=50", "fit.epochs=8").out)])
    assert {"lr min_count=1", "lr min_count=50"} < {entry.name for entry in board.entries}


def test_ratings_alone_are_ranked_by_rmse(log):
    raters = [RunFolder(train(log, f"model={name}", "data.label=null").out) for name in ("mf_als", "mf_sgd")]
    board = leaderboard(raters)
    assert (
        "by validation RMSE" in tables.as_text(board) and "ROC" not in report.page(board, "stars").split("</head>")[1]
    )


def test_users_text_stays_text_in_the_report(tmp_path):
    make_log().rename({"device": "<b>device</b>"}).write_csv(tmp_path / "marked.csv")
    result = train(tmp_path / "marked.csv", "model=lr", "model.name='<img src=x>'", f"out={tmp_path}/out")
    body = report.page(leaderboard([RunFolder(result.out)]), "<i>data</i>").split("</head>")[1]
    assert "&lt;b&gt;device" in body and not any(tag in body for tag in ("<b>", "<img", "<i>"))


def test_compare_command(runs):
    printed = run("crossfield", "compare", *(scored.record.run_id for scored in runs[:4]), "--out", "compared")
    assert "Winner, by validation AUC" in printed
    assert pl.read_csv("compared/leaderboard.csv").filter(model="fm")["seeds"].item() == 2


@pytest.fixture(scope="module")
def outside(runs, log):
    """Predictions for the files that `split` writes."""
    run("crossfield", "split", *table(log, *ROLES, "data.history=true"), "--out", "parts")
    train_rows, valid, test = (pl.read_parquet(f"parts/{part}.parquet") for part in ("train", "valid", "test"))
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(train_rows["user", "item"], train_rows["click"])
    rows = pl.concat([valid, test])
    return rows.select("row_id", "click", click_probability=model.predict_proba(rows["user", "item"])[:, 1])


def test_outside_predictions_are_matched_by_id(runs, outside):
    outside.sample(fraction=1, shuffle=True, seed=0).write_csv("mine.csv", separator=";", decimal_comma=True)
    oracle = outside.with_columns(click_probability=0.1 + 0.8 * pl.col("click"))
    scores = {"mine": "mine.csv", "test only": oracle.tail(400)}
    board = crossfield.compare(runs[2].folder, scores=scores, baseline="mine")
    found, test = {row["model"]: row for row in board.to_dicts()}, outside.tail(400)
    assert found["mine"]["auc"] == pytest.approx(sk.roc_auc_score(test["click"], test["click_probability"]))
    assert found["fm"]["gap"] == pytest.approx(found["fm"]["auc"] - found["mine"]["auc"])
    assert found["test only"]["gap_low"] > 0 and not found["test only"]["winner"]
    assert crossfield.compare(runs[2].folder, scores={"all": oracle}).filter("winner")["model"].item() == "all"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.head(799), "no prediction for 1 of the 400 test rows"),
        (lambda rows: rows.tail(799), "no prediction for 1 of the 400 valid rows"),
        (lambda rows: pl.concat([rows, rows[5]]), "repeats 1 ids"),
        (lambda rows: rows.drop("row_id"), "no column 'row_id'"),
        (lambda rows: rows.with_columns(pl.col("click_probability") * 9), "not a probability"),
        (lambda rows: rows.rename({"click_probability": "p"}), "needs the column click_probability"),
    ],
)
def test_faulty_outside_predictions_are_refused(runs, outside, spoil, message):
    with pytest.raises(CrossfieldError, match=message):
        crossfield.compare(runs[0].folder, scores={"mine": spoil(outside)})


def test_compare_replaces_only_a_comparison(runs):
    with pytest.raises(CrossfieldError, match="something else"):
        crossfield.compare(runs[0].folder, out=runs[0].folder / "model")
    assert crossfield.load(runs[0].folder).name == "lr"


def test_saved_models_are_compared_on_new_rows_only(runs):
    folders, rows = [runs[0].folder, runs[2].folder], make_log()
    board = crossfield.compare(folders, rows=rows.tail(400), baseline=str(folders[0]))
    aucs = [each.record.metrics["test"]["auc"] for each in (runs[2], runs[0])]
    assert board["auc"].to_list() == pytest.approx(aucs) and board["gap"][0] == pytest.approx(aucs[0] - aucs[1])
    with pytest.raises(CrossfieldError, match=r"has seen about 50% of these rows.*2020-09-13 to"):
        crossfield.compare(folders, rows=rows.tail(800))


def test_one_held_out_click_gives_no_verdict_and_no_crash(tmp_path):
    rows = make_log().with_columns(
        click=pl.col("click") * ((n := pl.int_range(pl.len())) < 3200) + n.is_in([3400, 3800])
    )
    rows.write_csv(tmp_path / "rare.csv")
    board = leaderboard([RunFolder(train(tmp_path / "rare.csv", f"model={name}").out) for name in ("lr", "fm")])
    text = tables.as_text(board)
    assert "Too little to tell" in text and "only 1 click" in text and not board.beats_baselines()
    assert not any(word in text for word in ("Better than", "Worse than", "Winner", "beats"))


def test_the_metric_setting_picks_epochs_and_the_winner(log):
    result = train(log, "model=fm", "fit.epochs=40", "evaluation.metric=log_loss")
    history = RunFolder(result.out).record.history
    assert result.metrics["valid"]["log_loss"] == pytest.approx(min(epoch["valid_log_loss"] for epoch in history))
    runs = [RunFolder(result.out), RunFolder(train(log, "model=mf_als").out)]
    for name in ("log_loss", "mae"):
        board = comparison.of_runs(runs, OPTIONS.model_copy(update={"metric": name}), {}, None)
        assert board.winner.valid[name] == min(entry.valid.get(name, 9) for entry in board.entries)
    for wrong in ("evaluation.metric=ece", "+evaluation.nonsense=1"):
        with pytest.raises(CrossfieldError, match=r"evaluation\.(metric must be one of|nonsense: no such)"):
            train(log, wrong)


def test_a_baseline_that_beats_the_winner_comes_first(runs):
    board = leaderboard([RunFolder(train("log.csv", "model=lr", "fit.epochs=1", "model.solver.table_lr=1e-9").out)])
    assert (
        tables.as_text(board).startswith("The baseline bias_only beats the winner, lr") and not board.beats_baselines()
    )
    assert leaderboard(runs).beats_baselines()
