"""Addresses of SQLite files, for MLflow's runs and Optuna's studies alike."""

from pathlib import Path

from sqlalchemy import URL, make_url

from crossfield.system.workspace import Workspace


def url_of(database: Path) -> str:
    """The file's URL, with characters such as `?` and `%` escaped."""
    return URL.create("sqlite", database=str(database)).render_as_string()


def locate(url: str, workspace: Workspace) -> tuple[str, Path | None]:
    """The URL with an absolute path, and the file that it names. Other kinds of store have no file.

    A relative path starts from the real project, since the copy that `dvc exp run --temp` works in will vanish.
    """
    if not url.startswith(("sqlite:", "sqlite+")):
        return url, None
    parts = make_url(url)
    if parts.database in (None, "", ":memory:") or "uri" in parts.query:
        return url, None
    here = Path.cwd()
    if here.is_relative_to(workspace.root):
        here = workspace.home / here.relative_to(workspace.root)
    database = here / str(parts.database)
    return parts.set(database=str(database)).render_as_string(), database
