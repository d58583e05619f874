"""The shape of `conf/config.yaml`."""

from typing import Annotated

from pydantic import (
    Field,
    InstanceOf,
    NonNegativeInt,
    PositiveInt,
)

from crossfield.schema import Json
from crossfield.settings.checking import Section
from crossfield.settings.data import Data
from crossfield.system.workspace import Workspace


class Fit(Section):
    epochs: PositiveInt
    patience: PositiveInt | None
    batch_size: PositiveInt | None
    negative_rate: Annotated[float, Field(gt=0, le=1)]
    refit: bool


class Evaluation(Section):
    metric: str | None = None
    resamples: Annotated[int, Field(ge=100)]
    k: PositiveInt
    ranking_pairs: NonNegativeInt


class Champion(Section):
    name: str | None
    refit: bool
    onnx: bool


class Run(Section):
    """All that one training run needs."""

    data: Data
    model: Json
    fm: Json | None
    fit: Fit
    trainer: Json
    metric: str | None = None  # evaluation.metric
    seed: NonNegativeInt
    out: str | None
    experiment: str
    workspace: InstanceOf[Workspace] = Field(exclude=True)
