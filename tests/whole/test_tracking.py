"""Runs in MLflow: their names, their links, and where they are kept."""

import json
import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient
from support import train

import crossfield
from crossfield.errors import CrossfieldError
from crossfield.experiment import tracking
from crossfield.experiment.record import RunFolder
from crossfield.experiment.tracking import location, ui, view
from crossfield.system.workspace import Workspace


@pytest.fixture
def store(request):
    with tracking.opened(Workspace.find(), request.node.name) as opened:
        yield opened


def record(store, name, config=None, figures=None, **tags):
    with store.run(name, config or {}, {"kind": "train", "data_digest": "aaaaaaaa"} | tags) as live:
        live.measure(figures or {})
    return live


@pytest.mark.parametrize("base", ["ipnn-log-seed0", 'it\'s "100%" 点击'])
def test_namesakes_can_be_told_apart(store, base, monkeypatch):
    plain = {"model": {"dim": 16}}
    runs = [
        record(store, base, plain),
        record(store, base, {"model": {"dim": 32}}),
        record(store, base, plain, data_digest="bbbbbbbb"),
        record(store, base, plain),
        record(store, base, plain),
    ]
    monkeypatch.setenv("DVC_EXP_NAME", "bold-idea")
    runs.append(record(store, base, plain))
    assert [run.name.removeprefix(base) for run in runs] == ["", "-dim=32", "-data=bbbbbb", "-2", "-3", "-bold-idea"]
    assert store.client.get_run(runs[-1].id).data.tags["dvc_experiment"] == "bold-idea"
    assert store.find([base, runs[1].name, runs[0].id[:8]], "") == [runs[-1].id, runs[1].id, runs[0].id]


def test_an_id_prefix_must_name_one_run(store):
    firsts = [record(store, f"run{n}").id[0] for n in range(17)]
    with pytest.raises(CrossfieldError, match="give more of it"):
        store.find([max(firsts, key=firsts.count)], "")
    with pytest.raises(CrossfieldError, match="No finished MLflow run"):
        store.find(["no such run"], "")


def test_blends_are_not_training_runs(store):
    model = record(store, "fm")
    record(store, "blend", kind="blend")
    record(store, "released-blend", {"model": {"name": "blend"}})
    assert store.find([], "") == [model.id]


def test_a_blend_links_to_its_members_and_logs_their_data(store, log):
    result = train(log, "model=mf_sgd", f"experiment={store.name}")
    odd = record(store, "[x](y) <b>")
    shutil.copytree(result.out / "model", "blend/model")
    tags = {"kind": "blend", "members": f"{result.run_id},{odd.id},{'0' * 32}"}
    changes = {"run_name": "blend", "run_id": None, "config": {"model": {"name": "blend"}}, "tags": tags}
    blend = RunFolder.write(Path("blend"), RunFolder(result.out).record.model_copy(update=changes), {}, {})
    logged = store.client.get_run(store.log_finished(blend))
    assert logged.data.tags["mlflow.note.content"].splitlines()[2:] == [
        f"- [mf&#95;sgd-table-seed0](#/experiments/{store.id}/runs/{result.run_id})",
        f"- [&#91;x&#93;&#40;y&#41; &#60;b&#62;](#/experiments/{store.id}/runs/{odd.id})",
    ]
    for run in (logged, store.client.get_run(result.run_id)):
        data = run.inputs.dataset_inputs[0].dataset
        assert (data.name, data.digest) == ("table", blend.record.data["digest"])
        assert json.loads(data.profile)["num_rows"] == 4000


def test_the_view_sorts_by_the_latest_click_figure(store):
    def order():
        key = view.runs_page(store).rpartition("=")[2]
        state = json.loads(store.client.get_experiment(store.id).tags[f"mlflow.sharedViewState.{key}"])
        assert state["orderByKey"] in state["selectedColumns"]
        return state["orderByKey"], state["orderByAsc"]

    record(store, "released-mf", figures={"valid_rmse": 1})
    assert order() == ("metrics.`valid_rmse`", True)
    record(store, "released-fm", figures={"valid_auc": 0.7})
    assert order() == ("metrics.`valid_auc`", False)
    record(store, "fm", metric="log_loss", higher_is_better=False)
    record(store, "mf", metric="rmse", higher_is_better=False)
    record(store, "trial", kind="trial", metric="auc", higher_is_better=True)
    assert order() == ("metrics.`valid_log_loss`", True)


def test_the_registry_may_be_another_store(log, monkeypatch):
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "sqlite:///registry.db")
    run_id = train(log, "model=mf_sgd").run_id
    with tracking.opened(Workspace.find(), "crossfield") as store:
        store.client.create_registered_model("apart")
        store.client.create_model_version("apart", f"{store.client.get_run(run_id).info.artifact_uri}/model", run_id)
        uri = store.client.tracking_uri
    assert not MlflowClient(uri, uri).search_registered_models() and Path("registry.db").exists()
    assert crossfield.load("models:/apart/1").name == "mf_sgd"


def test_hosted_stores_place_their_own_artifacts():
    assert all(map(location.keeps_artifacts, ["azureml://x/y", "arn:aws:sagemaker:x", "databricks", "https://x"]))
    assert not any(map(location.keeps_artifacts, ["sqlite:///x.db", "postgresql+psycopg2://x/y", "/runs"]))


def test_a_port_out_of_range_is_one_message():
    with pytest.raises(CrossfieldError, match="--port must be from 1 to 65535"):
        ui.serve(Workspace.find(), "crossfield", 99999, browse=False)
