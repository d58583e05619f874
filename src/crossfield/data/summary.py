"""What each part of a data set holds."""

from datetime import UTC, datetime, timedelta

import numpy as np

from crossfield.data.dataset import Part
from crossfield.schema import Json


def of_part(part: Part) -> Json:
    facts: Json = {"rows": len(part)}
    if "label" in part:
        positives = int(np.count_nonzero(part["label"]))
        facts |= {"positives": positives, "positive_rate": positives / len(part)}
    if "rating" in part:
        rating = part["rating"]
        facts |= {"mean_rating": float(rating.mean(dtype=float)), "ratings": [float(rating.min()), float(rating.max())]}
    if "time" in part:
        facts["period"] = " to ".join(_date(time) for time in (part["time"].min(), part["time"].max()))
    return facts | {f"unseen_{role}s": float((part[role] < 0).mean()) for role in ("user", "item") if role in part}


def _date(microseconds: int) -> str:
    return f"{datetime.fromtimestamp(0, UTC) + timedelta(microseconds=int(microseconds)):%Y-%m-%d}"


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
    rows = part_rows(summary)
    widths = {key: max(len(key), *(len(row[key]) for row in rows)) for key in rows[0]}
    lines = [
        "  ".join(row[key].rjust(width) for key, width in widths.items()) for row in [{k: k for k in widths}, *rows]
    ]
    fields = ", ".join(f"{field['name']} ({field['kind']}, {field['values']:,})" for field in summary["fields"])
    notes = [
        f"Kept out: '{name}' {why}. List it in data.fields to use it." for name, why in summary["left_out"].items()
    ]
    return "\n".join([f"Split: {summary['split']}", *lines, f"Fields: {fields}", *notes])
