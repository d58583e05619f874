"""Where runs are kept: the project's own SQLite file, unless the environment names another store."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock
from mlflow.store.db.utils import _initialize_tables
from sqlalchemy import create_engine

from crossfield.system import files, sqlite
from crossfield.system.workspace import Workspace

_ARTIFACT_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
    "logged_models": ["artifact_location"],
}


def artifact_root(workspace: Workspace) -> Path:
    return workspace.home / "mlartifacts"


def tracking_uri(workspace: Workspace) -> str:
    return _ready(os.environ.get("MLFLOW_TRACKING_URI") or sqlite.url_of(workspace.home / "mlflow.db"), workspace)


def _ready(uri: str, workspace: Workspace) -> str:
    """The store's address from any folder. A SQLite file is created or mended on the way."""
    uri, database = sqlite.locate(uri, workspace)
    if database:
        database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock"):
            if not database.exists():
                _create(database)
            if database.resolve().parent == workspace.home.resolve():
                _follow_move(database, workspace)
    return uri


def registry_uri(workspace: Workspace) -> str | None:
    """None where models are registered in the tracking store."""
    named = os.environ.get("MLFLOW_REGISTRY_URI")
    return _ready(named, workspace) if named else None


def is_own_store(workspace: Workspace) -> bool:
    """Whether models are registered in a file inside the project."""
    _, database = sqlite.locate(registry_uri(workspace) or tracking_uri(workspace), workspace)
    return database is not None and database.resolve().is_relative_to(workspace.home.resolve())


def keeps_artifacts(uri: str) -> bool:
    """Whether the store places artifacts itself, as servers and hosted services do. A bare database does not."""
    scheme = urlsplit(uri).scheme.partition("+")[0]
    return uri == "databricks" or scheme not in ("sqlite", "postgresql", "mysql", "mssql", "file", "")


def _create(database: Path) -> None:
    """MLflow migrates a new store on first use, and a second process or a kill at that moment would break it."""
    with files.writing(database) as partial:
        partial.unlink(missing_ok=True)
        memory = sqlite3.connect(":memory:")  # hundreds of small transactions are slow on a disk
        # The public way, opening a store, takes a URL, and so cannot migrate in memory.
        _initialize_tables(create_engine("sqlite://", creator=lambda: memory))
        with closing(memory), closing(sqlite3.connect(partial)) as disk:
            memory.backup(disk)


def _follow_move(database: Path, workspace: Workspace) -> None:
    """MLflow keeps absolute paths, which must follow a project that was moved or copied."""
    root = artifact_root(workspace).as_uri() + "/"
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        query = "SELECT artifact_location FROM experiments WHERE artifact_location LIKE 'file:%/mlartifacts/%'"
        places = {place.rpartition("/")[0] + "/": place for (place,) in connection.execute(query)}
        for old, place in places.items():
            if old != root and (artifact_root(workspace) / place.rpartition("/")[2]).is_dir():
                for table, columns in _ARTIFACT_COLUMNS.items():
                    for column in columns:
                        connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (old, root))
