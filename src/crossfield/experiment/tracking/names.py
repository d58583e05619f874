"""Run names that tell runs apart."""

import os
from collections.abc import Iterator
from itertools import count

from mlflow import MlflowClient
from mlflow.entities import Run

BASE_NAME, DVC_EXPERIMENT = "base_name", "dvc_experiment"  # tags
_MOST_CHANGES = 2  # settings shown in a name
_LONGEST_CHANGE = 24  # characters


def name_tags(base: str) -> dict[str, str]:
    experiment = os.environ.get("DVC_EXP_NAME")
    return {BASE_NAME: base} | ({DVC_EXPERIMENT: experiment} if experiment else {})


def base_name(run: Run) -> str:
    return run.data.tags.get(BASE_NAME, run.info.run_name)


def free_name(client: MlflowClient, experiment_id: str, tags: dict[str, str], params: dict[str, str]) -> str:
    """The base name for its first run. Later ones add their DVC experiment or what changed, and then a number."""
    base = tags[BASE_NAME]
    # In LIKE, `_` stands for any character, so the search needs no quoting and its surplus is dropped here.
    pattern = "".join(letter if letter.isascii() and letter.isalnum() else "_" for letter in base)
    found = search_all(client, experiment_id, f"attributes.run_name LIKE '{pattern}%'")
    namesakes = [run for run in found if base_name(run) == base]
    if DVC_EXPERIMENT in tags:
        name = f"{base}-{tags[DVC_EXPERIMENT]}"
    else:
        name = "-".join([base, *_changes(namesakes[-1], tags, params)]) if namesakes else base
    taken = {run.info.run_name.removesuffix("-pruned") for run in namesakes}
    return next(numbered for n in count(1) if (numbered := f"{name}-{n}" if n > 1 else name) not in taken)


def search_all(client: MlflowClient, experiment_id: str, query: str) -> list[Run]:
    """Every run that matches, the latest first."""
    page = client.search_runs([experiment_id], query)
    runs = list(page)
    while page.token:
        page = client.search_runs([experiment_id], query, page_token=page.token)
        runs += page
    return runs


def _changes(first: Run, tags: dict[str, str], params: dict[str, str]) -> list[str]:
    """How a run differs from the first of its name: in a few settings, or else in its data."""
    changes = list(_changed_settings(first.data.params, params))[:_MOST_CHANGES]
    if not changes and tags.get("data_digest") != first.data.tags.get("data_digest") and "data_digest" in tags:
        return [f"data={tags['data_digest'][:6]}"]
    return changes


def _changed_settings(before: dict[str, str], now: dict[str, str]) -> Iterator[str]:
    for key, value in now.items():
        change = f"{key.rpartition('.')[2]}={value.replace(' ', '')}"
        is_setting = key != "out" and not key.startswith(("model.weights.", "search."))
        if is_setting and before.get(key, value) != value and len(change) <= _LONGEST_CHANGE and "/" not in value:
            yield change
