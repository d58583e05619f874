"""Fitting for the ranking task, which is judged by each user's list and not row by row."""

import math
from dataclasses import replace
from functools import cached_property

import polars as pl

from crossfield.errors import UnmetNeedError
from crossfield.experiment.fitting import Fitting, truth_of
from crossfield.experiment.negatives import with_negatives
from crossfield.models.ranker import Ranker
from crossfield.models.scorer import Scorer
from crossfield.serving.member import Member
from crossfield.serving.model import Model
from crossfield.serving.ranking import HeldOut, ranking_outputs
from crossfield.settings.run import Lists
from crossfield.tasks.known import Outputs
from crossfield.tasks.ranking import RANKING
from crossfield.training.learner import Problem
from crossfield.training.loop import Figures

_FEWEST_USERS = 200  # to choose a network's epochs by, however large the catalogue


class RankingFitting(Fitting):
    @property
    def options(self) -> Lists:
        assert self.run.lists is not None
        return self.run.lists

    @property
    def by_events(self) -> bool:
        return isinstance(self.member.scorer, Ranker)

    def problem(self) -> Problem:
        problem = super().problem()
        if self.by_events:
            return replace(problem, interactions=self.dataset.ranking_catalogue.interactions)
        rows, counts, rate = with_negatives(
            self.run.model["name"], self.dataset, self.run.fit.negatives, self.run.workspace
        )
        return replace(problem, train=rows, target="label", counts=counts, negative_rate=rate)

    def model(self, outputs: Outputs) -> Model:
        return replace(super().model(outputs), catalogue=self.dataset.ranking_catalogue)

    def outputs(self) -> Outputs:
        return ranking_outputs([1.0])

    @cached_property
    def _validation(self) -> tuple[HeldOut, pl.DataFrame]:
        catalogue, rows, options = self.dataset.ranking_catalogue, truth_of(self.dataset.valid), self.options
        if self.by_events:
            held_out = HeldOut(catalogue, rows, None, options.k, options.ranking_users)
        else:
            users = min(max(options.ranking_pairs // catalogue.items.height, _FEWEST_USERS), options.ranking_users)
            held_out = HeldOut(catalogue, rows, None, options.k, users, "known")
        if held_out.wanted.is_empty():
            raise UnmetNeedError(
                f"{self.run.model['name']} needs validation rows in which a user with earlier events picks a known item"
                f"{'' if catalogue.repeats else ' that is new to them'}; see data.split and data.repeats."
            )
        return held_out, rows.with_columns(wanted_within=held_out.wanted_within)

    def validate(self, snapshot: Scorer) -> tuple[float, Figures]:
        if not all(tensor.isfinite().all() for tensor in snapshot.state_dict().values()):
            return math.nan, {}
        held_out, rows = self._validation
        model = replace(self.model(self.outputs()), members=[Member(self.member.settings, snapshot)])
        found = RANKING.figures(RANKING.outcomes(rows), held_out.ranks(held_out.lists(model)))
        return found[self.goal.metric.name], {f"valid_{name}": value for name, value in found.items()}

    def scored_parts(self, model: Model) -> dict[str, pl.DataFrame]:
        """The held-out rows with their ranks, and those of the baselines. For test, the validation rows are known."""
        valid, found = truth_of(self.dataset.valid), {}
        for part, rows, earlier in (("valid", valid, None), ("test", truth_of(self.dataset.test), valid)):
            held_out = HeldOut(
                self.dataset.ranking_catalogue, rows, earlier, self.options.k, self.options.ranking_users
            )
            lists = {f"{name}_rank": own for name, own in held_out.baseline_lists(model).items()}
            ranks = {name: held_out.ranks(own) for name, own in (lists | {"rank": held_out.lists(model)}).items()}
            found[part] = rows.with_columns(wanted_within=held_out.wanted_within, **ranks)
        return found
