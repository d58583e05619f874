"""What each part of a data set holds."""

import numpy as np

from crossfield.data.dataset import Part
from crossfield.data.habits import repeats_as_text
from crossfield.data.reading import times
from crossfield.schema import Json
from crossfield.system.console import as_table


def of_part(part: Part) -> Json:
    facts: Json = {"rows": len(part)}
    if "label" in part:
        positives = int(np.count_nonzero(part["label"]))
        facts |= {"positives": positives, "positive_rate": part.mean("label")}
    if "rating" in part:
        rating = part["rating"]
        facts |= {"mean_rating": part.mean("rating"), "ratings": [float(rating.min()), float(rating.max())]}
    if "time" in part:
        facts["period"] = times.period(part["time"].min(), part["time"].max())
    return facts | {f"unseen_{role}s": float((part[role] < 0).mean()) for role in ("user", "item") if role in part}


def part_rows(summary: Json) -> list[dict[str, str]]:
    """A table of the parts, as text."""
    styles = {"rows": ",", "positives": ",", "positive_rate": ".2%", "mean_rating": ".3f", "period": ""}
    styles |= {"unseen_users": ".1%", "unseen_items": ".1%"}
    return [
        {"part": part}
        | {key.replace("_", " "): format(facts[key], style) for key, style in styles.items() if key in facts}
        for part, facts in summary["parts"].items()
    ]


def as_text(summary: Json) -> str:
    fields = ", ".join(f"{field['name']} ({field['kind']}, {field['values']:,})" for field in summary["fields"])
    lines = [f"Split: {summary['split']}", as_table(part_rows(summary))]
    if copies := summary.get("copies"):
        lines.append(f"Copies: {copies:,} rows repeat an earlier event. Training sees each event once.")
    if start := summary.get("start"):
        skipped = f" The {start['skipped']:,} here that it has been through are skipped." if start["skipped"] else ""
        unused = f" It has no field for {', '.join(start['unused'])}." if start["unused"] else ""
        lines.append(f"Start: fit.start has learned from {start['rows']:,} rows.{skipped}{unused}")
    if weight := summary.get("weight"):
        outcome = {"positives", "mean_rating"} & set(summary["parts"]["train"])
        use = "weights the rows, in the rates and means above too" if outcome else "says how much each event counts"
        lines.append(f"Weights: '{weight}' {use}.")
    if found := summary.get("habits"):
        lines.append(repeats_as_text(found))
    lines.append(f"Fields: {fields}")
    if keys := summary.get("history"):
        lines.append(f"History of: {', '.join(keys)}")
    return "\n".join([*lines, *kept_out(summary["left_out"])])


def kept_out(reasons: dict[str, str]) -> list[str]:
    return [f"Kept out: '{name}' {why}. List it in data.fields to use it." for name, why in reasons.items()]
