"""A model as ONNX, with the files that another runtime needs to encode rows."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from crossfield.errors import CrossfieldError, require
from crossfield.schema import Layout
from crossfield.serving.member import Member
from crossfield.serving.predictor import Predictor
from crossfield.serving.rankers import ranks_by_events
from crossfield.system import files


class _Graph(nn.Module):
    def __init__(self, model: Predictor, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.calibrations = [model.outputs[task] for task in model.outputs.tasks]

    def forward(self, ids: Tensor) -> list[Tensor]:
        scores, outputs = torch.stack([member(ids) for member in self.members], dim=1), []
        for calibration in self.calibrations:
            values = (scores * torch.tensor(calibration.weights)).sum(1) + calibration.intercept
            values = values.sigmoid() if calibration.logistic else values
            outputs.append(values.clamp(*calibration.limits) if calibration.limits else values)
        return outputs


def export(model: Predictor, folder: Path) -> None:
    files.require_replaceable(folder, "model.onnx")
    require(not ranks_by_events(model), f"{model.name} ranks by users' events, which ONNX cannot carry.")
    require(
        model.encoder.history is None,
        f"{model.name} cannot be exported to ONNX, which cannot carry its history. Train with data.history=false, or "
        "set `champion.onnx: true` in conf/config.yaml, so that the pipeline chooses among the models that can be.",
    )
    graphs = [member.scorer.graph() for member in model.members]
    try:
        program = _traced(_Graph(model, _all_present(graphs)), model.encoder.layout, model.outputs.names)
    except _NotExportableError:
        reasons = dict.fromkeys(filter(None, map(export_failure, model.members)))
        raise CrossfieldError(
            f"{model.name} cannot be exported to ONNX: {'; '.join(reasons)}. "
            "With `champion.onnx: true` in conf/config.yaml, the pipeline chooses among the models that can."
        ) from None
    with files.publishing(folder, "model.onnx") as partial:
        program.save(partial / "model.onnx")
        model.encoder.save(partial)


def export_failure(member: Member) -> str | None:
    """Why this member cannot be exported, found by trying."""
    try:
        _traced(_all_present([member.scorer.graph()])[0], member.scorer.layout, ["score"])
    except _NotExportableError as error:
        return f"{member.target} {error}"
    return None


class _NotExportableError(Exception):
    pass


def _all_present(graphs: list[nn.Module | None]) -> list[nn.Module]:
    present = [graph for graph in graphs if graph is not None]
    if len(present) < len(graphs):
        raise _NotExportableError("has no ONNX form")
    return present


def _traced(graph: nn.Module, layout: Layout, outputs: list[str]) -> torch.onnx.ONNXProgram:
    require(find_spec("onnxscript"), "Export needs the `onnx` extra: pip install '.[onnx]' in crossfield's folder.")
    example = torch.zeros(2, layout.single + 3 * layout.multi, dtype=torch.int64)
    shape = {0: "rows", 1: "slots"} if layout.multi else {0: "rows"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph.eval(),
                (example,),
                input_names=["ids"],
                output_names=outputs,
                dynamic_shapes=[shape],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise _NotExportableError(f"is refused by torch's exporter ({cause[:200]})") from None
    assert program is not None
    return program
