"""What the pipeline ships, and what may reach production."""

from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from support import ROLES, make_log, table, train

from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.evaluation import report, tables
from crossfield.experiment import promotion, tracking
from crossfield.experiment.champion import Finals
from crossfield.experiment.refit import refit_on_all_rows
from crossfield.experiment.run import Job
from crossfield.serving.export import export
from crossfield.settings.run import Champion, Evaluation
from crossfield.system.workspace import Workspace
from crossfield.tasks.click import CLICK

OPTIONS = Evaluation(resamples=200, k=5, ranking_pairs=10**6)


def finals(*folders, **champion):
    return Finals([Path(folder) for folder in folders], Workspace.find(), OPTIONS, Champion(**champion))


def registry(name):
    return tracking.Registry(tracking.Store(Workspace.find(), "crossfield"), Champion(name=name))


@pytest.fixture(scope="module")
def models(log):
    for name in ("lr", "fm", "gbdt"):
        train(log, f"model={name}", f"out={name}/seed0", "fit.epochs=20")
    make_log().tail(400).write_csv("new.csv")
    return log


def test_a_first_winner_of_shuffled_labels_stays_out_of_production(models):
    make_log().with_columns(pl.col("click").shuffle(1)).write_csv("shuffled.csv")
    train("shuffled.csv", "model=fm", "out=shuffled/seed0")
    last, own = finals("shuffled"), registry("shuffled")
    last.champion(None).save("guesser")
    assert "Do not ship" in report.page(last.board, "shuffled")
    assert "no version is the champion" in promotion.offer(own, Path("guesser"))
    for model in ("guesser", "shuffled/seed0"):
        with pytest.raises(CrossfieldError, match=r"Not promoted.*not clearly better than a constant"):
            promotion.promote(own, model, "new.csv", OPTIONS, ())
    assert own.aliases() == {"challenger": 1}
    finals("fm").champion(None).save("good")
    promotion.offer(own, Path("good"))
    assert own.aliases()["champion"] == 2


def test_a_worse_order_or_a_worse_calibration_is_refused(models):
    own, model = registry("guarded"), finals("fm").champion(None)
    promotion.promote(own, "fm/seed0", "new.csv", OPTIONS, ())
    model.outputs[CLICK] = replace(model.outputs[CLICK], intercept=2.0)
    model.save("eager")
    for newcomer, rows, reason in [
        ("lr/seed0", "new.csv", r"worse than the champion, by \S+ in AUC"),
        ("eager", "new.csv", r"worse than the champion, by \S+ in log loss"),
        ("lr/seed0", "few.csv", "too few"),
    ]:
        make_log().tail(5).write_csv("few.csv")
        with pytest.raises(CrossfieldError, match=reason):
            promotion.promote(own, newcomer, rows, OPTIONS, ())
    with pytest.raises(CrossfieldError, match=r"(?i)version"):
        promotion.promote(own, own.uri(9), None, OPTIONS, ())
    assert own.aliases() == {"champion": 1}


def test_a_named_test_file_stays_held_out():
    make_log().head(3500).write_csv("early.csv")
    make_log().tail(500).write_csv("late.csv")
    settings = ["model=lr", "data.train=early.csv", "data.test=late.csv", "out=named/seed0"]
    scored = train("null", *settings).model
    job = Job(compose.run_settings(table("null", *ROLES, "fit.epochs=3", *settings)))
    assert finals("named").champion(lambda finished: refit_on_all_rows(job, finished)).trained.rows == 3500
    assert finals("named").champion(None).trained.rows == scored.trained.rows < 3500


def test_a_failed_refit_ships_the_scored_model(models):
    last = finals("fm")
    assert not last.champion(lambda _: "fm failed: no memory").facts.get("refitted")
    assert "as it was scored, since a refit of fm failed" in tables.as_text(last.board)


def test_onnx_leaves_trees_out_of_the_winner(models):
    last = finals("lr", "fm", "gbdt", onnx=True)
    export(last.champion(None), Path("exported"))
    assert "gbdt" in [entry.name for entry in last.board.entries]
    assert "Not in the running, since champion.onnx is set: gbdt" in tables.as_text(last.board)
    assert max(map(len, tables.as_text(last.board).splitlines())) <= 110
