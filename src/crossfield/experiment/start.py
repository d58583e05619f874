"""The saved model that a run continues from: `fit.start`."""

from dataclasses import dataclass

import torch

from crossfield.data.origin import Origin
from crossfield.errors import CrossfieldError, UnmetNeedError, require
from crossfield.experiment.goal import Goal
from crossfield.experiment.loading import model_folder
from crossfield.models.scorer import Scorer
from crossfield.serving.folder import find_model, model_digest
from crossfield.serving.member import Member
from crossfield.serving.model import Model
from crossfield.settings import checking
from crossfield.settings.run import Run
from crossfield.system import classes
from crossfield.tasks.ranking import RANKING


@dataclass(frozen=True)
class Start:
    scorer: Scorer
    origin: Origin | None = None  # of a model that is continued, and not just borrowed from as FNN's FM is

    @property
    def notes(self) -> list[str]:
        if self.origin is None or self.origin.trained:
            return []
        return [
            "continues a model that has no record of its rows, so it is unchecked whether the held-out rows are new"
        ]


def open_start(run: Run, goal: Goal) -> Start:
    if not goal.learner.continues or goal.task is RANKING:
        raise UnmetNeedError(f"{run.model['name']} cannot continue from a saved model; train it without fit.start.")
    with model_folder(run.workspace, str(run.fit.start)) as folder:
        model, digest = Model.load(folder, run.workspace), model_digest(find_model(folder))
    scorer = _matching_member(model, run).scorer
    if len(model.members) == 1 and model.name != "blend":
        then, now = (" and ".join(task.name for task in tasks) for tasks in (model.outputs, goal.outputs))
        require(set(model.outputs) == set(goal.outputs), f"fit.start predicts {then}, and this run {now}.")
    ratings = next((line.limits for line in model.outputs.values() if line.limits), None)
    all_fields = any(member.scorer.fields_read > 2 for member in model.members)
    return Start(scorer, Origin(digest, model.encoder, model.catalogue, model.trained, ratings, all_fields))


def _matching_member(model: Model, run: Run) -> Member:
    """The one with this run's class and settings. Of several, one that was trained under this run's name and seed."""
    name, target = run.model["name"], classes.stored_name(str(run.model.get("_target_")))
    made_of = dict(zip(model.members, model.facts.get("made_of", []), strict=False))

    def likeness(member: Member) -> tuple[bool, bool]:
        run_name = made_of.get(member, "")
        return run_name.startswith(f"{name}-"), run_name.endswith(f"-seed{run.seed}")

    same_class = sorted((member for member in model.members if member.target == target), key=likeness, reverse=True)
    if not same_class:
        held = ", ".join(dict.fromkeys(member.target for member in model.members))
        raise UnmetNeedError(f"{name} is a {target}, and fit.start ({model.name}) has none: it holds {held}.")
    kind = type(same_class[0].scorer)
    with torch.random.fork_rng(devices=[]):  # building draws weights
        built = Member.build(run.model, model.encoder.layout, run.workspace.root)
    wanted = checking.arguments(kind, built.settings, "model.")
    differences: list[list[str]] = []
    for member in same_class:
        own = checking.arguments(kind, member.settings, "model.")
        own = {key: own[key] for key in own if key in member.settings}  # `start_from` checks those that came later
        differences.append([f"model.{key}={value}" for key, value in own.items() if value != wanted[key]])
        if not differences[-1]:
            return member
    closest = " ".join(sorted(differences, key=len)[0])
    raise CrossfieldError(f"fit.start ({model.name}) has no {target} with the settings of {name}; it has {closest}.")
