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


def offer(registry: Registry, folder: Path) -> str:
    """Registers a pipeline's champion, and says where things then stand. Only a first good one goes to production."""
    if os.environ.get("DVC_EXP_BASELINE_REV"):
        return f"an experiment registers nothing; {state(registry)}"
    folder = find_model(folder)
    version, champion = registry.register(folder), registry.aliases().get(CHAMPION)
    first = champion is None and read_facts(folder).get("beats_baselines")
    if version != champion:
        registry.point(CHAMPION if first else CHALLENGER, version)
    lines = [f"build/champion is version {version}; {state(registry)}"]
    if champion is None and not first:
        lines.append("It does not clearly beat the baselines on validation, so it is not made the champion.")
    elif champion not in (None, version):
        lines.append("To test it and put it in production: crossfield promote build/champion --rows NEWER_ROWS")
    return "\n".join(lines)


def state(registry: Registry) -> str:
    aliases = registry.aliases()
    found = [f"models:/{registry.name}@{a} is version {aliases[a]}" for a in (CHAMPION, CHALLENGER) if a in aliases]
    return "; ".join([*found, *([] if CHAMPION in aliases else ["there is no champion yet"])]) + "."


def promote(registry: Registry, source: str, rows: str | None, options: Evaluation, allow: Collection[str]) -> str:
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
            models = [("newcomer", newcomer)]
            models += [(CHAMPION, load(workspace, registry.uri(champion), allow))] if champion else []
            _require_no_worse(models, rows, options)
            require(registry.aliases().get(CHAMPION) == champion, "The champion changed during the test; run it again.")
        registry.point(CHAMPION, version or registry.register(find_model(folder)))
    undo = f" To roll back: crossfield promote --version {champion}" if champion else ""
    return f"Promoted: {state(registry)}{undo}"


def _require_no_worse(models: list[tuple[str, "Model"]], rows: str, options: Evaluation) -> None:
    from crossfield.evaluation import tables
    from crossfield.experiment import comparison

    board = comparison.of_models(models, rows, options, baseline=models[-1][0])
    print(tables.as_text(board))
    if len(models) == 1:
        return
    metric, gap = board.metric, board.contests[0].gaps.get("newcomer")
    require(gap is not None, f"Not promoted: the newcomer gives no {metric.title}, which is the figure that decides.")
    assert gap is not None
    require(math.isfinite(gap.low), "Not promoted: these rows are too few to test on. Give more, or leave out --rows.")
    require(
        metric.sign * gap.value > 0 or not gap.excludes_zero,
        f"Not promoted: the newcomer is worse than the champion, by {abs(gap.value):.4f} in {metric.title}.",
    )
