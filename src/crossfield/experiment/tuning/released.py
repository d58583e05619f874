"""Whether a study from the first release may go on.

Its identity is a digest that covers that release's code, so it is judged by what its parent run recorded.
"""

from optuna.study import Study, StudyDirection

from crossfield.data.reading.table import all_files
from crossfield.experiment import tracking
from crossfield.schema import PARTS, Json
from crossfield.settings.data import Data
from crossfield.system import files

_PREPARE_CODE = "98c6416c2a698881"  # that release's digest of its own code, which is part of its data digests
_METRICS = {StudyDirection.MAXIMIZE: "auc", StudyDirection.MINIMIZE: "rmse"}  # all that it had
_PLACES = ("name", "path", "file", *PARTS, "users.path", "items.path")  # where data lies does not matter
_IGNORED = {"out", "experiment", "fit.refit", *(f"data.{place}" for place in _PLACES)}
# Other settings that it lacks came later, with defaults. These change a trial by being there at all.
_ADDITIONS = (
    "search.",
    "trainer.",
    "data.fields.",
    "data.weight",
    "data.positive",
    "data.derive",
    "data.history",
    "fit.start",
)


def difference(store: tracking.Store, study: Study, config: Json, data: Data, metric: str) -> str | None:
    """The first thing in which this sweep differs from the one that the parent run describes."""
    parent_id, its_metric = study.user_attrs.get("run_id"), _METRICS[study.direction]
    if metric != its_metric:
        return f"it chose by {its_metric}"
    if not parent_id or not store.status(parent_id):
        return "its MLflow run, which holds its settings, is not in this store"
    parent = store.client.get_run(parent_id).data
    then, now = parent.params, tracking.parameters(config)
    for key in sorted({*then, *now} - _IGNORED):
        if key in then and key in now:
            differs = then[key] != now[key] and not key.endswith("_target_")  # classes have moved
        else:
            differs = key.startswith(_ADDITIONS) and then.get(key, now.get(key)) not in ("None", "[]", "{}")
        if differs and key.startswith("data.history"):
            return "its trials had no history; add data.history=false"
        if differs:
            return f"{key} was {then.get(key, 'not set')}, and is {now.get(key, 'not set')}"
    content = {part: [files.file_digest(path) for path in paths] for part, paths in all_files(data).items()}
    reading: Json = {"fields": {}} | _recorded(data.model_dump(), "data.", set(then) - _IGNORED)
    same = files.digest(content, reading, False, _PREPARE_CODE) == parent.tags.get("data_digest")
    return None if same else "its data was different"


def _recorded(settings: Json, prefix: str, keys: set[str]) -> Json:
    """The nested settings, less those whose parameters are not among `keys`."""
    kept: Json = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            if section := _recorded(value, f"{prefix}{name}.", keys):
                kept[name] = section
        elif tracking.key_name(prefix + name) in keys:
            kept[name] = value
    return kept
