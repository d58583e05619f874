"""Writes and reads the model folder, whose format docs/model-format.md describes."""

import os
from collections.abc import Collection
from pathlib import Path

import numpy as np
import safetensors.torch
import torch

from crossfield.data.catalogue import Catalogue
from crossfield.data.features.encoder import Encoder
from crossfield.data.trained import TrainedRows
from crossfield.errors import CrossfieldError, require
from crossfield.schema import Batch, Json
from crossfield.serving.folder import FACTS, FORMAT, MANIFEST, find_model, read_facts
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import ranks_by_events
from crossfield.system import classes, files
from crossfield.system.workspace import Workspace
from crossfield.tasks.calibration import Calibration
from crossfield.tasks.known import TASKS, Outputs

_PROBE_ROWS = 4
_RANKER = "ranker"  # the folder, within a model's, of the one that orders its recommendations


def write_model(model: Predictor, folder: Path) -> None:
    with files.publishing(folder, MANIFEST) as partial:
        _write(model, partial)


def _write(model: Predictor, folder: Path) -> None:
    encoder = model.encoder
    manifest = {"format": FORMAT, "name": model.name, "members": [member.settings for member in model.members]}
    manifest |= _describe(model.outputs) | {"example": encoder.example()}
    manifest["optional"] = encoder.optional_columns
    manifest["probes"] = [
        None if classes.is_ours(m.target) or ranks_by_events(model) else _probe(m) for m in model.members
    ]
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    weights = {
        f"{position}.{name}": tensor.clone(memory_format=torch.contiguous_format)
        for position, member in enumerate(model.members)
        for name, tensor in member.scorer.state_dict().items()
    }
    files.write_json(folder / MANIFEST, manifest)
    files.write_json(folder / FACTS, model.facts)
    (folder / "weights.safetensors").write_bytes(safetensors.torch.save(weights))
    encoder.save(folder)
    if model.catalogue:
        model.catalogue.save(folder)
    if model.trained:
        model.trained.save(folder)
    if model.ranker:
        _write(model.ranker, folder / _RANKER)


def read_model(source: Path, workspace: Workspace, allow: Collection[str] = ()) -> Predictor:
    return _read(find_model(source), source, workspace, allow)


def _read(folder: Path, source: Path, workspace: Workspace, allow: Collection[str]) -> Predictor:
    manifest, encoder = files.read_json(folder / MANIFEST), Encoder.load(folder)
    for settings in manifest["members"]:
        _require_allowed(str(settings["_target_"]), source, workspace, allow)
    with torch.random.fork_rng(devices=[]):  # building draws weights, which should not move the caller's generator
        members = [Member.build(settings, encoder.layout, workspace.root) for settings in manifest["members"]]
    weights = safetensors.torch.load_file(folder / "weights.safetensors")
    probes = manifest.get("probes", [None] * len(members))
    for position, (member, probe) in enumerate(zip(members, probes, strict=True)):
        prefix = f"{position}."
        _restore(member, {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}, probe)
    known = Catalogue.load(folder), TrainedRows.load(folder), read_facts(folder)
    ranker = _read(folder / _RANKER, source, workspace, allow) if (folder / _RANKER).exists() else None
    return Predictor(manifest["name"], encoder, members, _outputs(manifest), *known, ranker)


def _require_allowed(target: str, source: Path, workspace: Workspace, allow: Collection[str]) -> None:
    """Importing a module runs it, so the folder's own word is not enough. Nor is a config that came inside it."""
    if classes.is_ours(target) or target in (*allow, *os.environ.get("CROSSFIELD_ALLOW", "").split(",")):
        return
    require(
        not workspace.root.resolve().is_relative_to(source.resolve())
        and target in classes.named_in_config(workspace.root),
        f"This model needs the class {target}, which is outside crossfield.models and not named in conf/model/ here. "
        f"Run in its project. Or, if you trust that code, pass --allow {target} or allow=[{target!r}], or set "
        "CROSSFIELD_ALLOW.",
    )


def _restore(member: Member, state: dict[str, torch.Tensor], probe: list[float] | None) -> None:
    changed = f"{member.target} has changed since this model was saved. Check out the code of that time, or retrain."
    try:
        member.scorer.load_state_dict(state)
    except RuntimeError:
        raise CrossfieldError(changed) from None
    require(probe is None or np.allclose(_probe(member), probe, 1e-3, 1e-3), changed)


def _probe(member: Member) -> list[float]:
    """Scores of a few fixed rows, which show whether a user's class still computes what it did."""
    layout, rows = member.scorer.layout, np.arange(1, _PROBE_ROWS + 1)[:, None]
    ids = (np.array(layout.offsets[:-1]) + rows % np.array(layout.sizes)).astype(np.int32)
    numbers, lengths = np.repeat(rows, len(layout.numeric), 1), np.ones((_PROBE_ROWS, layout.multi), np.int16)
    batch = Batch.packed(ids[:, : layout.single], numbers.astype(np.float32), lengths, ids[:, layout.single :].ravel())
    return member.scorer.score_batch(batch).tolist()


def _describe(outputs: Outputs) -> Json:
    described: Json = dict.fromkeys(TASKS)
    for task, calibration in outputs.items():
        described[task.name] = {"weights": calibration.weights, "intercept": calibration.intercept}
        if calibration.limits:
            described[f"{task.name}_range"] = calibration.limits
    return described


def _outputs(manifest: Json) -> Outputs:
    return Outputs(
        (task, Calibration(**manifest[name], logistic=task.logistic, limits=manifest.get(f"{name}_range")))
        for name, task in TASKS.items()
        if manifest.get(name)
    )
