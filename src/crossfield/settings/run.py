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
    negatives: PositiveInt = 4
    negative_rate: Annotated[float, Field(gt=0, le=1)]
    refit: bool
    start: str | None = None


class Evaluation(Section):
    metric: str | None = None
    resamples: Annotated[int, Field(ge=100)]
    k: PositiveInt
    ranking_users: PositiveInt = 10_000
    ranking_pairs: NonNegativeInt


class Lists(Section):
    """How a run of the ranking task is judged."""

    k: PositiveInt
    ranking_users: PositiveInt
    ranking_pairs: NonNegativeInt


class Champion(Section):
    refit: bool = True
    onnx: bool = False
    name: str | None = None
    project: str | None = None


class Project(Section):
    """The settings that are not a run's."""

    experiment: str
    evaluation: Evaluation
    champion: Champion = Champion()
    cache_gib: Annotated[float, Field(ge=0)] = 20


class Run(Section):
    """All that one training run needs."""

    data: Data
    model: Json
    fm: Json | None
    fit: Fit
    trainer: Json
    metric: str | None = None  # evaluation.metric
    lists: Lists | None = None  # only where the run ranks
    seed: NonNegativeInt
    out: str | None
    experiment: str
    workspace: InstanceOf[Workspace] = Field(exclude=True)
