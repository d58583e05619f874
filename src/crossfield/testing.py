"""The tests that every click or rating model must pass. For your own, run pytest in your project on this:

    from crossfield.testing import ModelContract

    class TestMine(ModelContract):
        model = "mine"  # conf/model/mine.yaml

They train on a generated log in a temporary folder, and record nothing in MLflow.
"""

import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import ClassVar
from unittest import SkipTest

import numpy as np
import polars as pl
import torch
from numpy.testing import assert_allclose

from crossfield.config import compose
from crossfield.data.reading.cells import numbered
from crossfield.experiment.run import Job
from crossfield.schema import flatten
from crossfield.serving.export import export
from crossfield.serving.model import Model
from crossfield.system import files
from crossfield.system.workspace import Workspace
from crossfield.tasks.click import CLICK
from crossfield.tasks.metrics import Outcomes
from crossfield.training.loop import Figures

ROLES = ["data.label=click", "data.rating=rating", "data.user=user", "data.item=item", "data.time=time"]
AWKWARD_ROWS = pl.DataFrame(
    {
        "user": ["007", "7", "new", None, "001"],
        "item": ["1", "2", "3", "99999999999999999999", None],
        "genres": ["drama|music|action|comedy|horror", None, "", "western|drama", "comedy"],
        "device": ["phone", None, "watch", "desk", "tablet"],
        "price": [1.5, None, 1e9, -3.0, 0.0],
    }
)
_GENRES = np.array(["action", "comedy", "drama", "horror", "music"])


def make_log(rows: int = 4000, users: int = 60, items: int = 50, seed: int = 0) -> pl.DataFrame:
    """Ratings with biases, a rank-2 taste, and a field of every kind. Ids look like numbers, and some are missing."""
    rng = np.random.default_rng(seed)
    user, item = rng.integers(users, size=rows), rng.integers(items, size=rows)
    taste = (rng.normal(size=(users, 2))[user] * rng.normal(size=(items, 2))[item]).sum(1)
    liking = 0.5 * rng.normal(size=users)[user] + 0.5 * rng.normal(size=items)[item] + 0.8 * taste
    rating = np.clip(np.round(2 * (3.3 + 0.7 * liking + 0.3 * rng.normal(size=rows))) / 2, 0.5, 5)
    genres = ["|".join(rng.choice(_GENRES, rng.integers(4), replace=False)) or None for _ in range(items)]
    return pl.DataFrame(
        {
            "user": [f"{n:03}" for n in user],
            "item": [str(n + 1) for n in item],
            "rating": rating,
            "click": (rating + 0.6 * rng.normal(size=rows) >= 3.75).astype(int),
            "time": 1_600_000_000 + np.sort(rng.integers(0, 40_000, rows)) * 600,
            "genres": [genres[n] for n in item],
            "device": [["phone", "tablet", "desk", None][n] for n in rng.integers(4, size=rows)],
            "price": np.round(rng.lognormal(1, 1, rows), 2),
        }
    )


class ModelContract:
    model: ClassVar[str]
    overrides: ClassVar[tuple[str, ...]] = ()  # further settings, such as "model.dim=4"
    least_auc: ClassVar[float] = 0.65  # on the generated log, where biases alone reach about 0.7

    scratch: ClassVar[tempfile.TemporaryDirectory[str]]
    log: ClassVar[pl.DataFrame]
    trained: ClassVar[Model]

    @classmethod
    def setup_class(cls) -> None:
        cls.scratch, cls.log = tempfile.TemporaryDirectory(), make_log()
        cls.trained = cls.job(cls.log, "fit.epochs=12").fitting().fit(lambda _: None)[0]

    @classmethod
    def teardown_class(cls) -> None:
        cls.scratch.cleanup()

    @classmethod
    def job(cls, log: pl.DataFrame, *overrides: str) -> Job:
        """The last fifth of the log is held out, half of it for validation."""
        home = Path(cls.scratch.name)
        path = home / f"{log.hash_rows().sum()}.csv"
        log.write_csv(path)
        data = ["data=table", f"data.path={compose.quoted(str(path))}", *ROLES]
        run = compose.run_settings([*data, f"model={cls.model}", "fit.refit=false", *overrides, *cls.overrides])
        return Job(run.model_copy(update={"workspace": replace(run.workspace, home=home)}), tracked=False)

    def predicted(self, rows: pl.DataFrame, model: Model | None = None) -> np.ndarray:
        return (model or self.trained).predict(rows).select(self.trained.outputs.names).to_numpy()

    def test_learns(self) -> None:
        test = self.log.tail(400)
        predicted, outcomes = self.predicted(test)[:, 0], Outcomes(test["click"].to_numpy())
        assert CLICK.metrics[0].measure(outcomes, predicted) > self.least_auc, "It ranks little better than chance."
        constant = np.full(test.height, self.log.head(3200)["click"].mean())
        assert CLICK.loss.measure(outcomes, predicted) < CLICK.loss.measure(outcomes, constant)

    def test_saved_model_predicts_the_same(self, tmp_path: Path) -> None:
        self.trained.save(tmp_path / "model")
        loaded = Model.load(tmp_path / "model", Workspace.find())
        message = "Keep all that training changes in parameters or buffers."
        assert_allclose(self.predicted(self.log, loaded), self.predicted(self.log), atol=1e-7, err_msg=message)

    def test_a_rows_score_depends_on_no_other_row(self) -> None:
        rows = pl.concat([AWKWARD_ROWS, self.log.select(AWKWARD_ROWS.columns).head(300)])
        together = self.predicted(rows)
        assert np.isfinite(together).all()
        assert_allclose(np.concatenate([self.predicted(rows[n]) for n in range(12)]), together[:12], 1e-6, 1e-7)
        assert_allclose(self.predicted(rows.reverse().select(reversed(rows.columns)))[::-1], together, 1e-6, 1e-7)

    def test_top_k_is_a_sort_of_the_predictions(self) -> None:
        rows, users = self.log.head(3200), pl.DataFrame({"user": ["003", "stranger", "010"]})
        context = {"device": "desk", "price": 2.5}
        items = rows.select("item", "genres").unique(maintain_order=True)
        pairs = users.join(items, how="cross").join(rows, on=["user", "item"], how="anti")
        scored = self.trained.predict(pairs.with_columns(**{name: pl.lit(value) for name, value in context.items()}))
        taken = {name: value for name, value in context.items() if name in self.trained.encoder.columns}
        found, column = self.trained.recommend(users["user"], k=5, context=taken), self.trained.outputs.names[0]
        both = found.join(scored, on=["user", "item"], suffix="_alone")
        assert_allclose(both[column], both[f"{column}_alone"], atol=1e-5)
        for user in users["user"]:
            assert_allclose(
                found.filter(user=user)[column],
                scored.filter(user=user)[column].top_k(5).sort(descending=True),
                atol=1e-5,
            )

    def test_test_rows_change_no_weight_but_the_seed_does(self) -> None:
        rows = self.log.head(1500)
        other = make_log(150, users=90, seed=1).with_columns(rows["time"].tail(150), price=pl.col("price") * 100)

        def fit(log: pl.DataFrame, seed: int) -> np.ndarray:
            return self.predicted(rows, self.job(log, "fit.epochs=2", f"seed={seed}").fitting().fit(lambda _: None)[0])

        first = fit(rows, 0)
        assert (fit(pl.concat([rows.head(1350), other]), 0) == first).all(), "Take all randomness from torch."
        assert (fit(rows, 1) != first).any()

    def test_resumes_where_it_was_stopped(self) -> None:
        job, heard = self.job(self.log, "fit.epochs=4", "fit.patience=null"), []
        _, whole = job.fitting().fit(lambda _: None)
        files.discard(job.checkpoints)

        def stop(history: list[Figures]) -> None:
            if len(history) == 3:
                raise MemoryError

        with suppress(MemoryError):
            job.fitting().fit(stop)
        _, resumed = job.fitting().fit(lambda history: heard.append(len(history)))
        assert heard == [3, 4]
        torch.testing.assert_close(resumed.best_state, whole.best_state, atol=0, rtol=0)

    def test_onnx_agrees(self, tmp_path: Path) -> None:
        if self.trained.members[0].scorer.graph() is None or not find_spec("onnxscript"):
            raise SkipTest("This model has no ONNX form, or the onnx extra is not installed.")
        import onnxruntime

        model = self.job(self.log, "fit.epochs=2", "data.history=false").fitting().fit(lambda _: None)[0]
        export(model, tmp_path / "onnx")
        session, encoder = onnxruntime.InferenceSession(tmp_path / "onnx" / "model.onnx"), model.encoder
        for rows in (AWKWARD_ROWS, AWKWARD_ROWS[1]):
            ids = encoder.encode(encoder.clean(numbered(rows, "row", 1))).padded().astype(np.int64)
            assert_allclose(np.transpose(session.run(None, {"ids": ids})), self.predicted(rows, model), atol=1e-5)

    def test_search_space_names_real_settings(self) -> None:
        settings = compose.plain(compose.load([f"model={self.model}"]))
        assert set(settings["model"].get("search", {})) <= set(flatten(settings))
