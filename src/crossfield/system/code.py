"""Digests of source code, which stand for it in cache keys and DVC stages: an installed project has no `src/`."""

import ast
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from crossfield.schema import Json, flatten
from crossfield.system import classes, files
from crossfield.system.workspace import PACKAGE


def code_digest(*modules: str, project: Path | None = None) -> str:
    """Covers these modules and all that they import from crossfield or the project. Nothing is imported for it."""
    found: dict[str, str] = {}
    waiting, file_of = list(modules), cache(partial(source_file, project=project))
    while waiting:
        module = waiting.pop()
        if module not in found and (path := file_of(module)):
            found[module] = files.file_digest(path)
            for template in (path.with_suffix(suffix) for suffix in (".html", ".css")):  # the report's
                found |= {template.name: files.file_digest(template)} if template.exists() else {}
            package = module if path.name == "__init__.py" else module.rpartition(".")[0]
            for parent, name in _imports(path, package, found[module]):
                waiting.append(f"{parent}.{name}" if name and file_of(f"{parent}.{name}") else parent)
    return files.digest(found)


def training_digest(models: list[Json | None], project: Path) -> str:
    """Covers the code that trains these models, and that of no other model."""
    settings = [flatten(model) for model in models if model]
    targets = [str(value) for own in settings for key, value in own.items() if key.endswith("_target_")]
    return code_digest("crossfield.experiment.seeds", *map(classes.module_of, targets), project=project)


def source_file(module: str, project: Path | None) -> Path | None:
    if module.partition(".")[0] == PACKAGE.name:
        return _own_file(module)
    return project and _file_under(project, module)


@cache
def _own_file(module: str) -> Path | None:
    return _file_under(PACKAGE.parent, module)


def _file_under(root: Path, module: str) -> Path | None:
    stem = root.joinpath(*module.split("."))
    return next((path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()), None)


@cache
def _imports(path: Path, package: str, digest: str) -> list[tuple[str, str | None]]:
    """Each import as (module, name taken from it). The digest only keys the cache."""
    try:
        statements = list(_statements(ast.parse(path.read_bytes())))
    except SyntaxError:  # importing the file will report it
        return []
    imports: list[tuple[str, str | None]] = []
    for node in statements:
        if isinstance(node, ast.Import):
            imports += [(alias.name, None) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package.rsplit(".", node.level - 1)[0] if node.level else ""
            imports += [(".".join(filter(None, (base, node.module))), alias.name) for alias in node.names]
    return imports


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield child
            yield from _statements(child)
