"""Three-way merges: `base` is the file that `init` wrote, `mine` is the user's, and `new` is the template's."""

import copy
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.representer import RoundTripRepresenter

# DVC's and Hydra's lists of separate things. Any other list, such as `hidden`, is one value.
_BY_ITEM = ("defaults", "vars", "deps", "params", "outs", "metrics", "plots")
_ABSENT: Any = object()
_LINE_END = 2  # where ruamel keeps the comment that follows a value, with any comment lines below it


class _SpelledNulls(RoundTripRepresenter):
    """ruamel would leave them blank."""


_SpelledNulls.add_representer(type(None), lambda self, _: self.represent_scalar("tag:yaml.org,2002:null", "null"))


def load(text: str) -> Any:
    yaml = YAML()
    yaml.preserve_quotes = True
    loaded = yaml.load(text)
    return CommentedMap() if loaded is None else loaded


def dump(settings: Any, like: str) -> str:
    """With lists indented, and nulls spelled, as they are in the text `like`."""
    yaml, text = YAML(), io.StringIO()
    yaml.width = 10_000
    if not re.search(r"^- ", like, re.MULTILINE):
        yaml.indent(mapping=2, sequence=4, offset=2)
    if "null" in like:
        yaml.Representer = _SpelledNulls
    yaml.dump(settings, text)
    return text.getvalue()


def lines(base: str, mine: str, new: str) -> str:
    """For ignore files. The user's lines all stay, and the template's new ones follow."""
    known = {*base.splitlines(), *mine.splitlines()}
    added = [line for line in new.splitlines() if line not in known]
    return "\n".join([*mine.splitlines(), *added, ""]) if added else mine


def tracked_data(mine: str, new: str) -> str:
    """For data.dvc. The hash is the user's, and the deps are none or both: with exactly one, DVC deletes data/."""
    settings, deps = load(mine), load(new)["deps"]
    if not settings.get("deps"):
        return mine
    settings["deps"] = [*deps, *(dep for dep in settings["deps"] if dep["path"] not in [own["path"] for own in deps])]
    return dump(settings, like=mine)


@dataclass
class Merged:
    text: str = ""
    kept: list[str] = field(default_factory=list)  # keys that both sides changed, where the user's value stands
    dropped: list[str] = field(default_factory=list)  # keys that the user changed and the template no longer has


def by_key(base: str, mine: str, new: str) -> Merged:
    """The user's YAML, with the template's changes wherever the user made none."""
    settings, merger = load(mine), _Merger()
    merger.mapping(load(base), settings, load(new), "")
    merger.result.text = _with_comments_of(mine, base, dump(settings, like=mine + new))
    return merger.result


class _Merger:
    """Edits the user's side in place, which keeps their comments, order and quotes."""

    def __init__(self) -> None:
        self.result = Merged()
        self.twins: dict[int, Any] = {}  # the user's mapping for each of the template's, so that aliases stay aliases

    def mapping(self, base: CommentedMap, mine: CommentedMap, new: CommentedMap, path: str) -> None:
        self.twins.setdefault(id(new), mine)
        for key in [*new, *(key for key in base if key not in new)]:
            sides = [side.get(key, _ABSENT) for side in (base, mine, new)]
            value = self.value(sides, f"{path}{key}")
            if value is _ABSENT:
                mine.pop(key, None)
                continue
            if key not in mine:
                mine.insert(_place(key, list(new), list(mine)), key, value)
            elif value is not mine[key]:
                mine[key] = value
            if key in new and _comment(mine, key) == _comment(base, key) != _comment(new, key):
                own = mine.ca.items.setdefault(key, [None] * 4)
                own[_LINE_END] = new.ca.items[key][_LINE_END] if _comment(new, key) else None

    def value(self, sides: list[Any], path: str) -> Any:
        base, mine, new = sides
        present = [side for side in sides if side is not _ABSENT]
        if mine is _ABSENT:  # what the user removed stays removed
            return copy.deepcopy(new, self.twins) if base is _ABSENT else _ABSENT
        if new != base and all(isinstance(side, dict | list) for side in (mine, new)) and not new.fa.flow_style():
            mine.fa.set_block_style()  # brackets have no room for the template's comments
        if new is not _ABSENT and all(isinstance(side, dict) for side in present):
            self.mapping(CommentedMap() if base is _ABSENT else base, mine, new, f"{path}.")
            return mine
        if path.rpartition(".")[2] in _BY_ITEM and all(isinstance(side, list) for side in present):
            self.items([] if base is _ABSENT else base, mine, [] if new is _ABSENT else new, path)
            return mine if mine or new is not _ABSENT else _ABSENT
        if new in (base, mine):
            return mine
        if mine == base:
            return _ABSENT if new is _ABSENT else copy.deepcopy(new, self.twins)
        (self.result.dropped if new is _ABSENT else self.result.kept).append(path)
        return mine

    def items(self, base: list[Any], mine: CommentedSeq, new: list[Any], path: str) -> None:
        then, now = ({_name(item): item for item in side} for side in (base, new))
        for name in [*now, *(name for name in then if name not in now)]:
            names = [_name(item) for item in mine]
            own = mine[names.index(name)] if name in names else _ABSENT
            value = self.value([then.get(name, _ABSENT), own, now.get(name, _ABSENT)], path)
            if value is own:
                continue
            if own is _ABSENT:
                mine.insert(_place(name, list(now), names), value)
            elif value is _ABSENT:
                del mine[names.index(name)]
            else:
                mine[names.index(name)] = value


def _name(item: Any) -> str:
    """An item is a name, or a name with options."""
    return str(next(iter(item), "") if isinstance(item, dict) else item)


def _place(name: Any, order: list[Any], present: list[Any]) -> int:
    """After the nearest name that comes before it in the template."""
    earlier = [other for other in order[: order.index(name)] if other in present]
    return present.index(earlier[-1]) + 1 if earlier else 0


def _comment(mapping: CommentedMap, key: Any) -> str | None:
    token = mapping.ca.items.get(key, [None] * 4)[_LINE_END]
    return token and token.value


def _with_comments_of(mine: str, base: str, merged: str) -> str:
    """ruamel drops a comment with the value above it. Each goes back before the line that followed it, or last."""
    result = merged.splitlines()
    for comment, following in _comments(mine):
        if comment not in base and comment not in merged:
            anchor = next((line for line in following if line.strip() and result.count(line) == 1), "")
            indent = anchor[: len(anchor) - len(anchor.lstrip())]
            result.insert(result.index(anchor) if anchor else len(result), indent + comment)
    return "\n".join([*result, ""])


def _comments(text: str) -> Iterator[tuple[str, list[str]]]:
    rows = text.splitlines()
    for number, row in enumerate(rows):
        if found := re.search(r"(?:^|\s)(#.*)", row):
            yield found[1].rstrip(), rows[number + 1 :]
