import lightgbm
import numpy as np
import polars as pl
import pytest
from support import make_log, table, train

import crossfield
from crossfield.experiment.record import RunFolder


def test_epochs_add_up_to_lightgbms_own_training(tmp_path):
    """Numbers come as numbers, so plain LightGBM on the raw columns grows the same trees."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 2)).astype(np.float32)
    rows = pl.DataFrame(
        {"a": x[:, 0], "b": x[:, 1], "stars": (3 + x[:, 0] * x[:, 1] + rng.normal(size=3000)).clip(1, 5)}
    )
    rows.write_parquet(tmp_path / "log.parquet")
    plain = ["fit.epochs=2", "fit.patience=null", "model.solver.params.feature_fraction_bynode=1", "data.split.by=time"]
    model = crossfield.train(*table(tmp_path / "log.parquet", "data.rating=stars", "model=gbdt", *plain)).model
    expected = lightgbm.LGBMRegressor(n_estimators=40, reg_lambda=10, verbosity=-1).fit(x[:2400], rows["stars"][:2400])
    np.testing.assert_allclose(model.predict(rows)["predicted_rating"], expected.predict(x).clip(1, 5), atol=1e-4)


def test_rare_ids_are_learned_without_history(tmp_path):
    rng = np.random.default_rng(0)
    item = rng.integers(300, size=9000)
    click = rng.normal(size=300)[item] * 2 + rng.normal(size=9000) > 0
    pl.DataFrame({"item": item, "click": click}).write_csv(tmp_path / "log.csv")
    result = crossfield.train(*table(tmp_path / "log.csv", "data.label=click", "data.item=item", "model=gbdt"))
    assert result.metrics["test"]["auc"] > 0.88


@pytest.mark.parametrize("task", ["click", "rating"])
def test_too_many_rows_are_sampled_and_it_says_so(task, tmp_path):
    make_log().write_csv(tmp_path / "log.csv")
    result = train(tmp_path / "log.csv", "model=gbdt", f"model.task={task}", "model.solver.memory_gib=0.0002")
    assert "of 3,200 rows" in RunFolder(result.out).record.notes[0]
    assert ("rmse" in result.metrics["test"]) == (task == "rating")
