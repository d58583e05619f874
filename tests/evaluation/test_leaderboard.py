import numpy as np
import polars as pl
import pytest
from onnxruntime import InferenceSession
from portable import encode
from sklearn import metrics as sk
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from support import make_log, mlflow_runs, run, served, train

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.evaluation import report, tables
from crossfield.evaluation.leaderboard import Leaderboard
from crossfield.experiment import comparison
from crossfield.experiment.record import RunFolder
from crossfield.serving.batch import evaluate_file
from crossfield.serving.export import export
from crossfield.settings.run import Evaluation

OPTIONS = Evaluation(resamples=200, k=5, ranking_pairs=10**6)


@pytest.fixture(scope="module")
def runs(log):
    models = [f"model={name} seed={seed}" for name in ("lr", "fm", "mf_als") for seed in (0, 1)]
    return [RunFolder(train(log, *overrides.split()).out) for overrides in models]


def test_entries_and_verdicts(runs):
    board, test = Leaderboard(runs, 200), make_log().tail(400)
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
    board = Leaderboard(runs, 200)
    comparison.crown(board, folder, OPTIONS, "crossfield")
    blend = next(entry for entry in board.entries if entry.kind == "blend")
    make_log().tail(400).write_csv("test.csv")
    run_id = next(r.info.run_id for r in mlflow_runs() if r.info.run_name.startswith("blend"))
    found = evaluate_file(crossfield.load(f"runs:/{run_id}/model"), "test.csv", OPTIONS)
    for name in ("auc", "log_loss", "rmse", "user_auc"):
        assert found[name] == pytest.approx(blend.test[name], abs=1e-6)
    saved, rows = crossfield.load(f"runs:/{run_id}/model"), make_log(30, users=99, seed=5)
    export(saved, folder / "onnx")
    outputs = InferenceSession(folder / "onnx/model.onnx").run(None, {"ids": encode(folder / "onnx", rows.to_dicts())})
    np.testing.assert_allclose(np.transpose(outputs), saved.predict(rows).select(saved.outputs.names), atol=1e-5)
    with served(f"runs:/{run_id}/model") as post:
        np.testing.assert_allclose(post(rows.to_dicts()), np.transpose(outputs), atol=1e-5)
    assert crossfield.load("models:/crossfield@champion").name == board.winner.name == crossfield.load("champion").name


def test_other_rows_are_refused_and_other_encodings_are_not(runs, log):
    with pytest.raises(CrossfieldError, match="different"):
        Leaderboard([runs[0], RunFolder(train(log, "model=lr", "data.split.by=random").out)], 200)
    board = Leaderboard([runs[0], RunFolder(train(log, "model=lr", "data.min_count=50").out)], 200)
    assert {"lr min_count=1", "lr min_count=50"} < {entry.name for entry in board.entries}


def test_ratings_alone_are_ranked_by_rmse(log):
    raters = [RunFolder(train(log, f"model={name}", "data.label=null").out) for name in ("mf_als", "mf_sgd")]
    board = Leaderboard(raters, 200)
    assert (
        "by validation RMSE" in tables.as_text(board) and "ROC" not in report.page(board, "stars").split("</head>")[1]
    )


def test_users_text_stays_text_in_the_report(tmp_path):
    make_log().rename({"device": "<b>device</b>"}).write_csv(tmp_path / "marked.csv")
    result = train(tmp_path / "marked.csv", "model=lr", "model.name='<img src=x>'", f"out={tmp_path}/out")
    body = report.page(Leaderboard([RunFolder(result.out)], 200), "<i>data</i>").split("</head>")[1]
    assert "&lt;b&gt;device" in body and not any(tag in body for tag in ("<b>", "<img", "<i>"))


def test_compare_command(runs):
    printed = run("crossfield", "compare", *(scored.record.run_id for scored in runs[:4]), "--out", "compared")
    assert "Winner, by validation AUC" in printed
    assert pl.read_csv("compared/leaderboard.csv").filter(model="fm")["seeds"].item() == 2
