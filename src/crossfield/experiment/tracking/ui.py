"""MLflow's own UI, on loopback and with as few processes as it allows."""

import os
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress

import psutil

from crossfield.errors import require
from crossfield.experiment.tracking.location import keeps_artifacts, registry_uri
from crossfield.experiment.tracking.store import opened
from crossfield.experiment.tracking.view import runs_page
from crossfield.system.console import redact
from crossfield.system.workspace import Workspace

_HOST = "127.0.0.1"


def serve(workspace: Workspace, experiment: str, port: int, browse: bool) -> None:
    require(0 < port < 65536, f"--port must be from 1 to 65535, not {port}.")
    with opened(workspace, experiment) as store:
        uri, page = store.client.tracking_uri, runs_page(store)
    if uri.startswith("http"):
        print(redact(uri.rstrip("/") + page))
        return
    require(not keeps_artifacts(uri), f"The runs are in a hosted store, {redact(uri)}; open them on its own site.")
    require(not _answers(port), f"Port {port} is in use; choose another with --port.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    # The store's address goes in the environment, where other users cannot read a password in it.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    if registry := registry_uri(workspace):
        settings["MLFLOW_REGISTRY_STORE_URI"] = registry
    server = psutil.Popen(
        [
            *command,
            "--no-serve-artifacts",
            "--default-artifact-root",
            "mlartifacts",
            "--uvicorn-opts",
            "--log-level warning",
        ],
        env=os.environ | settings | {"MLFLOW_LOGGING_LEVEL": "ERROR"},
        stdout=subprocess.DEVNULL,
    )
    try:
        while server.poll() is None and not _answers(port):
            time.sleep(0.2)
        require(server.poll() is None, "MLflow's server did not start.")
        print(f"http://{_HOST}:{port}{page}", flush=True)
        if browse:
            webbrowser.open(f"http://{_HOST}:{port}{page}")
        require(server.wait() == 0, "MLflow's server stopped.")
    finally:
        with suppress(psutil.NoSuchProcess):
            for process in [*server.children(recursive=True), server]:
                process.terminate()


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
