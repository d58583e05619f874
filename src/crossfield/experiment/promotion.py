"""How a model reaches production, which is the registry's alias `champion`."""

import math
import os
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from crossfield.errors import require
from crossfield.experiment.tracking.registry import CHALLENGER, CHAMPION, Registry
from crossfield.serving.folder import find_model, read_facts
from crossfield.settings.run import Evaluation

if TYPE_CHECKING:
    from crossfield.serving.model import Model

_NEWCOMER = "newcomer"


def offer(registry: Registry, folder: Path) -> str:
    """Registers a pipeline's champion, and says where things then stand. Only a first good one goes to production."""
    if os.environ.get("DVC_EXP_BASELINE_REV"):
        return f"An experiment registers nothing.\n{state(registry)}"
    folder = find_model(folder)
    version, facts, aliases = registry.register(folder), read_facts(folder), registry.aliases()
    first = CHAMPION not in aliases and facts.get("beats_baselines") and not facts.get("doubt")
    if first or version > max(aliases.values(), default=0):  # an older commit's model is no challenger
        registry.point(CHAMPION if first else CHALLENGER, version)
    lines = [f"build/champion is version {version}.", state(registry)]
    if not first and version != aliases.get(CHAMPION):
        if facts.get("doubt"):
            lines.append(f"It should stay out of production: {facts['doubt']}.")
        elif CHAMPION in aliases:
            lines.append("To test it and put it in production: crossfield promote build/champion --rows NEWER_ROWS")
        else:
            lines.append("It does not beat the baselines on validation, so it is not made the champion.")
    return "\n".join(lines)


def state(registry: Registry) -> str:
    aliases = registry.aliases()
    found = [f"models:/{registry.name}@{a} is version {aliases[a]}" for a in (CHAMPION, CHALLENGER) if a in aliases]
    return "; ".join([*found, *([] if CHAMPION in aliases else ["no version is the champion yet"])]) + "."


def promote(
    registry: Registry,
    source: str,
    rows: str | None,
    options: Evaluation,
    allow: Collection[str],
    history: str | None = None,
) -> str:
    """Makes a saved model the champion. With `rows`, it must first hold its own against the present one."""
    from crossfield.experiment.loading import load, model_folder

    workspace, champion = registry.store.workspace, registry.aliases().get(CHAMPION)
    version = registry.version_at(source)
    with model_folder(workspace, registry.uri(version) if version else source) as folder:
        version = version or registry.version_of(find_model(folder))
        if champion is not None and version == champion:
            return f"Nothing to do: {state(registry)}"
        newcomer = load(workspace, folder, allow)  # what cannot be loaded must not reach production
        if rows:
            doubt = newcomer.facts.get("doubt")
            require(not doubt, f"Not promoted: {doubt}. Check its data, or leave out --rows to promote it anyway.")
            models = [(_NEWCOMER, newcomer)]
            models += [(CHAMPION, load(workspace, registry.uri(champion), allow))] if champion else []
            _require_no_worse(models, rows, history, options)
            require(registry.aliases().get(CHAMPION) == champion, "The champion changed during the test; run it again.")
        registry.point(CHAMPION, version or registry.register(find_model(folder)))
    undo = f"\nTo roll back: crossfield promote --version {champion}" if champion else ""
    return f"Promoted: {state(registry)}{undo}"


def _require_no_worse(models: list[tuple[str, "Model"]], rows: str, history: str | None, options: Evaluation) -> None:
    from crossfield.evaluation import tables
    from crossfield.experiment import comparison

    board = comparison.of_models(models, rows, options, models[-1][0], history)
    print(tables.as_text(board), flush=True)
    newcomer, metric = board[_NEWCOMER], board.metric
    require(metric.name in newcomer.replicates, f"Not promoted: the newcomer gives no {metric.title}, which decides.")
    bounded = math.isfinite(newcomer.intervals[metric.name].low)
    require(bounded, "Not promoted: these rows are too few to test on. Give more, or leave out --rows.")
    # The loss counts too, unless the deciding figure is clearly better: a figure of order is blind to calibration.
    for each in (metric, board.task.loss) if len(models) > 1 else ():
        lead = board.lead(newcomer, board[CHAMPION], each)
        worse = f"the newcomer is worse than the champion, by {-lead.value:.4f} in {each.title}"
        require(lead.high >= 0, f"Not promoted: {worse}.")
        if lead.low > 0:
            break
    if board.ranking and len(models) > 1:
        lead = board.ranking.lead(board.ranking[_NEWCOMER], board.ranking[CHAMPION], board.ranking.metric)
        worse = f"the newcomer recommends worse than the champion, by {-lead.value:.4f} in {board.ranking.metric.title}"
        require(lead.high >= 0, f"Not promoted: {worse}.")
    if board.ranks:  # on rows whose ids match nothing all models tie
        require(
            newcomer.intervals[metric.name].low > 0, "Not promoted: the newcomer finds next to none of these items."
        )
        return
    # On rows with broken labels all models tie, which says nothing for the newcomer.
    require(
        board.lead_over_mean(newcomer).low > 0,
        "Not promoted: on these rows the newcomer is not clearly better than a constant. Check their outcomes.",
    )
