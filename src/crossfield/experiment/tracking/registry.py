"""A project's model in MLflow's registry: its versions, and the aliases that point at them."""

import re
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from mlflow.exceptions import MlflowException

from crossfield.errors import CrossfieldError
from crossfield.experiment.tracking.errors import NOT_FOUND
from crossfield.experiment.tracking.location import is_own_store
from crossfield.experiment.tracking.store import Store
from crossfield.schema import Json
from crossfield.serving.folder import MANIFEST, model_digest, read_facts
from crossfield.settings.run import Champion
from crossfield.system import files

CHAMPION, CHALLENGER = "champion", "challenger"


class Registry:
    def __init__(self, store: Store, settings: Champion) -> None:
        self.store, self.client, home = store, store.client, store.workspace.home
        # The project's own store holds no other project, so the plain name is free there.
        own = is_own_store(store.workspace)
        project = settings.project or f"{home.name}-{files.digest(str(home.resolve()))[:6]}"
        self.name = re.sub(r"[^\w.-]", "_", settings.name or (store.name if own else project))

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def aliases(self) -> dict[str, int]:
        try:
            found = self.client.get_registered_model(self.name).aliases
        except MlflowException as error:
            if error.error_code not in NOT_FOUND:
                raise
            return {}
        return {alias: int(version) for alias, version in found.items()}

    def version_at(self, uri: str) -> int | None:
        """The version that a `models:/` URI names, if it is one of this model."""
        if alias := re.fullmatch(rf"models:/{re.escape(self.name)}@(\w+)", uri):
            return self.aliases().get(alias[1])
        number = re.fullmatch(rf"models:/{re.escape(self.name)}/(\d+)", uri)
        return int(number[1]) if number else None

    def version_of(self, folder: Path) -> int | None:
        found = self.client.search_model_versions(f"name = '{self.name}' and tags.digest = '{model_digest(folder)}'")
        return min((int(version.version) for version in found), default=None)

    def register(self, folder: Path) -> int:
        """The version that holds this saved model, which is added unless it is there."""
        with FileLock(self.store.workspace.cache("locks") / "registry"):
            return self.version_of(folder) or self._add(folder)

    def _add(self, folder: Path) -> int:
        name, facts = files.read_json(folder / MANIFEST)["name"], read_facts(folder)
        tags = {"digest": model_digest(folder), "model": name, "refitted": facts.get("refitted", False)}
        tags |= {key: facts[key] for key in ("data_digest", "commit") if facts.get(key)} | facts.get("figures", {})
        with self.store.run(f"release-{self.name}", {}, {"kind": "release", "model": name}) as run:
            run.log_model(folder)
        with suppress(MlflowException):  # it exists already
            self.client.create_registered_model(self.name)
        source = f"{self.client.get_run(run.id).info.artifact_uri}/model"
        text = {key: str(value) for key, value in tags.items()}
        version = self.client.create_model_version(
            self.name, source, run.id, text, description=_description(name, facts)
        )
        return int(version.version)

    def point(self, alias: str, version: int) -> None:
        """A champion is no longer the challenger."""
        try:
            self.client.set_registered_model_alias(self.name, alias, str(version))
        except MlflowException as error:
            if error.error_code not in NOT_FOUND:
                raise
            raise CrossfieldError(f"The registered model {self.name} has no version {version}.") from None
        if alias == CHAMPION and self.aliases().get(CHALLENGER) == version:
            self.client.delete_registered_model_alias(self.name, CHALLENGER)


def _description(name: str, facts: Json) -> str:
    """In Markdown, with names as code so that they stay text."""
    made_of = ", ".join(f"`{part.replace('`', '')}`" for part in facts.get("made_of", [name]))
    figures = ", ".join(
        f"{key} {value:.4f}" for key, value in facts.get("figures", {}).items() if key.startswith("valid")
    )
    refitted = " Its figures are from before it was refitted on more rows." if facts.get("refitted") else ""
    return f"Made of {made_of}.{refitted} {figures}".strip()[:5000]
