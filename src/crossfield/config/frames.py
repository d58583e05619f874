"""A run's settings where a frame takes the place of the data's files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from crossfield.config.compose import SAMPLE, load, plain, quoted, to_data, to_run
from crossfield.data.reading.sources import from_frame
from crossfield.data.reading.table import companions, read_side_tables
from crossfield.schema import PARTS, Json, column_name
from crossfield.settings.run import Run
from crossfield.system import cache, files
from crossfield.system.workspace import Workspace


def run_on_frame(overrides: Sequence[str], rows: Any) -> Run:
    frame = from_frame(rows)
    workspace, content = Workspace.find(), frame.hash_rows().implode().hash()[0]
    path = workspace.cache("frames") / f"{files.digest(frame.columns, str(frame.dtypes), content)}.parquet"
    with FileLock(cache.use(workspace, path).with_suffix(".lock")), files.writing(path) as partial:
        frame.write_parquet(partial)
    chosen = [override for override in overrides if override.startswith("data=")]
    others = [override for override in overrides if not override.startswith("data=")]
    base = plain(load(chosen))["data"]
    if not chosen and base["path"] == SAMPLE:  # the sample's roles say nothing of the user's frame
        return to_run(plain(load(["data=table", f"data.path={quoted(str(path))}", *others])))
    return to_run(plain(load([*chosen, *_frame_in_place_of(base, path, frame.columns), *others])))


def _frame_in_place_of(data: Json, path: Path, columns: list[str]) -> list[str]:
    """Overrides that swap the rows of a data config, and keep its roles, fields and side tables."""
    overrides = [f"data.path={quoted(str(path))}", *(f"data.{key}=null" for key in ("file", *PARTS))]
    overrides += [f"data.format.{key}=null" for key in ("kind", "columns", "feature_index")]
    present = set(map(column_name, columns))
    if (data["path"] or data["train"]) and (data["users"]["path"] or data["items"]["path"]):
        original = to_data(data)
        for role, side in read_side_tables(original).items():
            brought = set(side.columns[1:]) - set(original.ignore) <= present
            source = Path(companions(original)[f"{role}s"]).expanduser().resolve()
            overrides.append(f"data.{role}s.path={'null' if brought else quoted(str(source))}")
            present |= set() if brought else set(side.columns)
    ignored = [data["ignore"]] if isinstance(data["ignore"], str) else map(str, data["ignore"])
    return [*overrides, f"data.ignore=[{','.join(quoted(name) for name in ignored if column_name(name) in present)}]"]
