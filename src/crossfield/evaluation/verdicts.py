"""What a leaderboard shows, in sentences."""

import math

from crossfield.data.habits import repeats_as_text
from crossfield.evaluation.baselines import CONSTANT
from crossfield.evaluation.intervals import Interval
from crossfield.evaluation.leaderboard import Contest, Leaderboard
from crossfield.evaluation.weak_segments import Segment

_MOST_NAMED = 3
_COLLAPSE = 0.25  # of the validation lead over the constant; drift seldom takes so much


def too_little(contest: Contest) -> str | None:
    """What the test rows hold, if that allows no verdict."""
    unbounded = any(math.isinf(gap.low) for gap in contest.gaps.values())
    return contest.too_little or (f"too few users with a {contest.metric.title}" if unbounded else None)


def ordering(board: Leaderboard, contest: Contest) -> str:
    """The figure that chose the winner."""
    return f"validation {contest.metric.title}" if board.chosen_on == "valid" else contest.metric.title


def verdict(board: Leaderboard, contest: Contest) -> list[str]:
    """The winner, and then each rival's standing against the reference."""
    figure, rows = ordering(board, contest), "the test rows" if board.chosen_on == "valid" else "these rows"
    if lacking := too_little(contest):
        return [
            f"Too little to tell the models apart by {contest.metric.title}: {rows} hold {lacking}.",
            f"{contest.winner.name} is listed first by {figure}, which may be luck.",
        ]
    groups: dict[str, list[str]] = {"Better than": [], "Too close to call against": [], "Worse than": []}
    better, close, worse = groups.values()
    for name, gap in contest.gaps.items():
        (close if not gap.excludes_zero else better if contest.metric.sign * gap.value > 0 else worse).append(name)
    if len(worse) > _MOST_NAMED:
        aside = any(e.kind == "blend" and e.name not in (*contest.gaps, contest.reference.name) for e in board.entries)
        worse[:] = ["all the others, the blend aside" if aside else "all the others"]
    found = [f"{words} {contest.reference.name}: {', '.join(names)}." for words, names in groups.items() if names]
    return [f"{contest.title}, by {figure}: {contest.winner.name}.", *found]


def sureness(lead: Interval) -> str:
    return "too close to call" if not lead.excludes_zero else "clearly better" if lead.value > 0 else "clearly worse"


def warnings(board: Leaderboard) -> list[str]:
    """Where a baseline beats the winner, or nearly does."""
    winner, metric, found = board.winner, board.metric, []
    if too_little(board.contests[0]):
        return []
    for entry in (entry for entry in board.entries if entry.kind == "baseline" and metric.name in entry.test):
        parts = {"validation": (entry.valid, winner.valid), "test": (entry.test, winner.test)}
        ahead = [
            f"{part} {metric.title} {theirs[metric.name]:.4f} against {ours[metric.name]:.4f}"
            for part, (theirs, ours) in parts.items()
            if metric.name in theirs and metric.sign * (theirs[metric.name] - ours[metric.name]) > 0
        ]
        if ahead:
            found.append(f"The baseline {entry.name} beats the winner, {winner.name}: {'; '.join(ahead)}.")
    if fall := collapse(board):
        found.append(f"Check the outcomes of the test rows: {fall}.")
    return found


def collapse(board: Leaderboard) -> str | None:
    """Says so if the winner loses nearly all its lead over the constant on the test rows, as broken labels make it."""
    if not board.summary or board.ranks or not board.beats_constant:
        return None
    winner, metric, constant = board.winner, board.metric, board[CONSTANT]
    before = metric.sign * (winner.valid[metric.name] - constant.valid[metric.name])
    after = board.lead(winner, constant, metric)
    if after.value > _COLLAPSE * before or after.high > before:
        return None
    figures = f"{winner.valid[metric.name]:.4f} on validation to {winner.test[metric.name]:.4f} on test"
    return f"the {metric.title} of {winner.name} goes from {figures}, little better than a constant's"


def doubt(board: Leaderboard) -> str | None:
    """Why the winner may have learned from broken rows. No test against another model could clear it of that."""
    if board.ranks:  # it has no labels to break
        return None
    if not board.beats_constant:
        return f"{board.winner.name} is not clearly better than a constant on validation"
    return None if board.roles.get("test") else collapse(board)  # a refit leaves a named test file alone


def made_of(board: Leaderboard) -> dict[str, float]:
    """The winner's members with their shares, if it is a blend."""
    return board.shares if board.winner.kind == "blend" else {}


def listed(shares: dict[str, float]) -> str:
    return ", ".join(f"{member} {share:.0%}" for member, share in shares.items())


def reasons(board: Leaderboard) -> list[str]:
    """A few lines on what the winner is made of, what it rests on and where it fails."""
    found, name = [], board.winner.name
    if shares := made_of(board):
        found.append(f"Made of: {listed(shares)}.")
    if board.explanation and not too_little(board.contests[0]):
        worth = ", ".join(f"{field} {lost:.4f}" for field, lost in list(board.explanation.worth.items())[:5])
        if worth:
            found.append(f"{board.metric.title} that {name} loses when a field is shuffled: {worth}.")
        found += [_weakness(board, segment) for segment in board.explanation.weak[:3] if segment.clear]
    return found


def _weakness(board: Leaderboard, segment: Segment) -> str:
    elsewhere = "" if math.isnan(segment.elsewhere) else f" ({segment.elsewhere:.3f} elsewhere)"
    return (
        f"Weak where {segment.name}, {segment.rows:,} rows: {board.task.metrics[0].title} {segment.figure:.3f}"
        f"{elsewhere}; predicts {segment.predicted:.3g} for {segment.observed:.3g}."
    )


def notes(board: Leaderboard) -> list[str]:
    found = list(board.notes)
    if board.reads_history:
        found.append(
            "Test figures are with each row's earlier events given, as by --history. "
            f"Stale is the {board.metric.title} with none since training."
        )
    if board.ranks and (habits := (board.summary or {}).get("habits")):
        found.append(repeats_as_text(habits))
    if (
        board.summary
        and not board.ranks
        and any(entry.kind == "model" and len(entry.seeds["test"]) == 1 for entry in board.entries)
    ):
        found.append("With one seed, intervals leave out the noise between seeds; list more in conf/pipeline.yaml.")
    if test_only := [entry.name for entry in board.entries if entry.kind == "outside" and not entry.eligible]:
        found.append(f"Listed without validation rows, so not in the running: {', '.join(test_only)}.")
    return found
