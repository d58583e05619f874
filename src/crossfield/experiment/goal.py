"""What a run learns, and the figure that judges it."""

from dataclasses import dataclass

from crossfield.errors import SettingError, UnmetNeedError, require
from crossfield.settings.run import Run
from crossfield.system import classes
from crossfield.tasks.base import Task
from crossfield.tasks.known import TASKS, deciding_metric, task_of
from crossfield.tasks.metrics import Metric
from crossfield.tasks.ranking import RANKING
from crossfield.training.learner import Learner


@dataclass(frozen=True)
class Goal:
    learner: type[Learner]
    task: Task  # the one that the learner fits
    outputs: tuple[Task, ...]  # that, and those that its scores also serve
    metric: Metric  # picks epochs and trials

    @property
    def recorded(self) -> list[Metric]:
        """The figures to follow from epoch to epoch."""
        usual = [metric for task in self.outputs for metric in (task.metrics[0], task.loss)]
        return list(dict.fromkeys([self.metric, *usual]))


def goal_of(run: Run) -> Goal:
    solver = run.model.get("solver")
    if not isinstance(solver, dict) or "_target_" not in solver:
        raise SettingError("model.solver._target_ is missing. Start the model's file with `defaults: [fm]` to get one.")
    learner = classes.find_class(str(solver["_target_"]), Learner, run.workspace.root)
    if run.model.get("task") not in (None, *learner.tasks):
        raise SettingError(f"model.task must be null, {' or '.join(learner.tasks)}.")
    tasks = [TASKS[name] for name in learner.tasks if run.model.get("task") in (None, name)]

    roles = {*run.data.columns, *(["label"] if run.data.has_label else [])}
    possible = [task for task in tasks if task.roles <= roles]
    lacking = [f"a {role} column: data.{role}" for role in learner.needs if role not in roles]
    if lacking or not possible:
        raise UnmetNeedError(f"{run.model['name']} needs {' and '.join(lacking or [tasks[0].setting])}.")
    wanted = deciding_metric(run.metric) if run.metric else None
    if wanted and not task_of(wanted).roles <= roles:
        raise SettingError(f"evaluation.metric={wanted.name} needs {task_of(wanted).setting}.")

    if run.lists is None:  # a network ranks only if it is asked to, or has nothing else to learn
        possible = [task for task in possible if task is not RANKING]
        require(possible, f"{run.model['name']} needs model.task=ranking.")

    def preference(task: Task) -> tuple[bool, bool]:
        """One that gives the wanted figure; then one with a column of its own, which says more than a derived label."""
        return wanted is not None and task_of(wanted) in (task, *task.also), task.truth in run.data.columns

    task = max(possible, key=preference)
    outputs = tuple(each for each in (task, *task.also) if each.roles <= roles)
    return Goal(learner, task, outputs, wanted if wanted and task_of(wanted) in outputs else task.metrics[0])
