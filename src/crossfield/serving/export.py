"""A model as ONNX, with the files that another runtime needs to encode rows."""

import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from crossfield.errors import require
from crossfield.evaluation.calibration import Line
from crossfield.serving.model import Model
from crossfield.system import files


class _Graph(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.members, self.outputs = nn.ModuleList(member.module for member in model.members), model.outputs

    def forward(self, ids: Tensor) -> list[Tensor]:
        scores = torch.stack([member(ids) for member in self.members], dim=1)

        def along(line: Line) -> Tensor:
            return (scores * torch.tensor(line.weights)).sum(1) + line.intercept

        click, rating, limits = self.outputs.click, self.outputs.rating, self.outputs.rating_range
        return [
            *([along(click).sigmoid()] if click else []),
            *([along(rating).clamp(*limits)] if rating and limits else []),
        ]


def export(model: Model, folder: Path) -> None:
    require(find_spec("onnxscript"), "Export needs the `onnx` extra: pip install '.[onnx]' in crossfield's folder.")
    layout = model.encoder.layout
    example = torch.zeros(2, layout.single + 3 * layout.multi, dtype=torch.int64)
    shape = {0: "rows", 1: "slots"} if layout.multi else {0: "rows"}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with files.publishing(folder, "model.onnx") as partial, warnings.catch_warnings(action="ignore"):
        graph = _Graph(model).eval()
        program = torch.onnx.export(
            graph,
            (example,),
            input_names=["ids"],
            output_names=model.outputs.names,
            dynamic_shapes=[shape],
            verbose=False,
        )
        assert program is not None
        program.save(partial / "model.onnx")
        model.encoder.save(partial)
