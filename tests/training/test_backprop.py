import numpy as np
import polars as pl
import pytest
import torch
from support import ROLES, make_log, mlflow_runs, prepare, table, train

import crossfield
from crossfield.config import compose
from crossfield.errors import CrossfieldError
from crossfield.experiment.record import RunFolder
from crossfield.experiment.run import Job
from crossfield.system import files
from crossfield.training import backprop, batches


def test_fnn_starts_from_its_fm_exactly(log):
    fm = train(log, "model=fm", "model.dim=5").model.members[0].scorer
    fnn = Job(compose.run_settings(table(log, *ROLES, "fit.epochs=3", "model=fnn", "model.dim=5"))).fitting()
    assert torch.equal(fnn.member.scorer.table, fm.table) and fm.table.shape[1] == 6


def test_early_stopping_keeps_the_best_epoch(log):
    result = train(log, "model=fm", "fit.epochs=60", "fit.patience=2")
    curve = [epoch["valid_auc"] for epoch in files.read_json(result.out / "scores/run.json")["history"]]
    assert len(curve) == np.argmax(curve) + 3 < 60
    assert result.metrics["valid"]["auc"] == max(curve)


@pytest.mark.parametrize("overrides", [["model=mf_sgd", "model.solver.lr=50"], ["model=ipnn", "model.solver.lr=1e6"]])
def test_divergence_is_an_error_and_a_failed_run(log, overrides, tmp_path):
    with pytest.raises(CrossfieldError, match="diverged"):
        train(log, f"out={tmp_path}", *overrides)
    assert mlflow_runs()[0].info.status == "FAILED"
    assert not list(tmp_path.iterdir())


def test_down_sampling_is_corrected(tmp_path):
    rng = np.random.default_rng(0)
    site = rng.integers(20, size=150_000)
    pl.DataFrame({"click": rng.random(len(site)) < 0.02 + site / 200, "site": site}).write_parquet(
        tmp_path / "rare.parquet"
    )
    result = crossfield.train(
        *table(tmp_path / "rare.parquet", "data.label=click", "model=lr", "fit.negative_rate=0.1")
    )
    predicted = result.model.predict(pl.DataFrame({"site": np.arange(20)}))["click_probability"]
    assert predicted.mean() == pytest.approx(0.02 + 9.5 / 200, rel=0.05)


def test_buffers_mix_a_sorted_log_and_ranks_share_it(tmp_path, monkeypatch):
    pl.DataFrame({"click": np.arange(50_000) % 2, "row": np.arange(50_000)}).write_parquet(tmp_path / "sorted.parquet")
    overrides = ["data.label=click", "+data.fields.row=categorical", "data.split.by=time"]
    rows = prepare(*table(tmp_path / "sorted.parquet", *overrides)).train
    monkeypatch.setattr(batches, "BUFFER_IDS", 8192)
    shares = [list(batches.shuffled_buffers(rows, 256, 1, np.random.default_rng(0), rank, 2)) for rank in (0, 1)]
    assert [len(ids) for ids, _ in shares[0]] == [len(ids) for ids, _ in shares[1]]
    ids = np.concatenate([batch.ids for share in shares for batch, _ in share]).ravel()
    labels = rows["label"][np.concatenate([positions for share in shares for _, positions in share])]
    assert sorted(ids) == list(range(1, 40_001)) and (labels == (ids - 1) % 2).all()
    assert len(shares[0]) > 3 and np.histogram(ids[:256], bins=5, range=(0, 40_000))[0].min() > 15


def test_fallback_row_is_trained(log):
    job = Job(compose.run_settings(table(log, *ROLES, "model=lr", "fit.epochs=5")))
    table_ = job.fitting().fit(lambda _: None)[0].members[0].scorer.table
    assert job.dataset.counts[0] == 0 and table_[0] != 0


@pytest.mark.parametrize("name", ["fnn", "mf_sgd"])
def test_refit_learns_the_validation_rows_too(name, tmp_path):
    rows = make_log().with_columns(
        user=pl.when(pl.int_range(pl.len()).is_between(3300, 3400)).then(pl.lit("late")).otherwise("user")
    )
    rows.write_csv(tmp_path / "late.csv")
    plain, both = (train(tmp_path / "late.csv", f"model={name}", f"fit.refit={refit}") for refit in (False, True))
    assert both.metrics["test"] == plain.metrics["test"]
    assert "late" in crossfield.load(both.out / "refit").encoder.vocabularies["user"]
    assert "late" not in crossfield.load(both.out / "model").encoder.vocabularies["user"]


def test_bf16_is_logged_and_changes_little(log):
    full, half = (train(log, "model=pnn_star", f"trainer.precision={precision}") for precision in (32, "bf16-mixed"))
    assert mlflow_runs()[0].data.tags["precision"] == "bf16-mixed"
    losses = [RunFolder(result.out).record.history[-1]["train_loss"] for result in (full, half)]
    assert 0 < abs(losses[0] - losses[1]) < 2e-3


def test_the_trainer_can_count_steps(log):
    for limit, steps in (("+trainer.max_steps=5", 5), ("+trainer.limit_train_batches=4", 12)):
        work = Job(compose.run_settings(table(log, *ROLES, "fit.epochs=3", limit))).fitting()
        work.fit(lambda _: None)
        assert work.learner.steps == steps


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NETWORKS = ["lr", "fm", "fnn", "ipnn", "opnn", "pnn_star", "deepfm", "dcnv2", "finalmlp", "din"]


def weighted_job(device, *overrides):
    """With history, lists and weights."""
    make_log().with_columns(w=np.random.default_rng(0).choice([0.2, 1, 3], 4000)).write_csv("weighted.csv")
    settings = (
        "data.history=true",
        "data.weight=w",
        "fit.epochs=3",
        "fit.patience=null",
        f"trainer.accelerator={device}",
    )
    return Job(compose.run_settings(table("weighted.csv", *ROLES, *settings, *overrides)), tracked=False)


@pytest.mark.parametrize(
    "model", [*(f"model={name}" for name in NETWORKS[5:]), "model.product=[factorized,superposition]"]
)
def test_a_step_off_the_cpu_never_reads_a_value_back(model):
    """The meta device holds no values, so anything that would wait for a GPU fails on it."""
    solver = weighted_job("cpu", model).fitting().learner.to("meta").train()
    logits = solver.model(torch.tensor(solver.model.inputs(solver.problem.train.batch()[:32])).to("meta"))
    logits.sum().backward()
    fields, items = ([(ids, f.grad) for ids, f in found] for found in (solver.looked_up, solver.items_looked_up))
    solver.rows.step(solver.model.table, *fields[0], 0, *items)
    solver.smoothing(solver.model.table)
    assert fields[0][1].is_meta and solver.rows.state.is_meta


@needs_cuda
@pytest.mark.parametrize("precision", [32, "bf16-mixed"])
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_agrees_with_the_cpu(name, precision):
    """The CPU trains in float32. Rounding differences grow as training goes on, so the models are only close."""
    cpu = weighted_job("cpu", f"model={name}", "fit.refit=true", "trainer.precision=32").train()
    gpu = weighted_job("cuda", f"model={name}", "fit.refit=true", f"trainer.precision={precision}").train()
    assert gpu.metrics["valid"]["log_loss"] == pytest.approx(cpu.metrics["valid"]["log_loss"], abs=5e-3)
    for kept in ("model", "refit"):
        first, second = (crossfield.load(run.out / kept).predict(make_log())["click_probability"] for run in (cpu, gpu))
        assert (first - second).abs().mean() < 0.02


@needs_cuda
@pytest.mark.parametrize("name", NETWORKS)
def test_cuda_resumes_exactly(name):
    job = weighted_job("cuda", f"model={name}", *(["model.dropout=0.1"] if name in ("ipnn", "finalmlp") else []))

    def state(listener=lambda _: None):
        found = job.fitting().fit(listener)[1].best_state
        job.tidy()
        return found

    whole = state()
    with pytest.raises(ZeroDivisionError):
        state(lambda history: 0 / (2 - len(history)))
    torch.testing.assert_close(state(), whole, atol=0, rtol=0)


@needs_cuda
def test_cuda_continues_a_model_as_the_cpu_does(tmp_path):
    weighted_job("cpu", f"out={tmp_path}").train()
    make_log(6000)[4000:].with_columns(pl.col("time") + 10**8, w=1).write_csv("later.csv")
    jobs = (weighted_job(device, "data.path=later.csv", f"fit.start={tmp_path}") for device in ("cpu", "cuda"))
    cpu, gpu = (job.train().metrics["valid"]["log_loss"] for job in jobs)
    assert gpu == pytest.approx(cpu, abs=2e-3)


def test_a_refit_keeps_the_batch_size_that_its_epochs_were_chosen_with(tmp_path, monkeypatch):
    make_log(5000).write_csv(tmp_path / "log.csv")  # 4,000 rows take batches of 32, and 5,000 would take 64
    sizes, draw = [], batches.shuffled_buffers
    monkeypatch.setattr(backprop, "shuffled_buffers", lambda *given: sizes.append(given[1]) or draw(*given))
    job = Job(compose.run_settings(table(tmp_path / "log.csv", *ROLES, "model=lr", "fit.epochs=1")))
    job.refit((), 1, job.fitting().fit(lambda _: None)[0].outputs)
    assert sizes == [32, 32] and batches.default_batch_size(5000) == 64
