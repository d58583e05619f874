"""What a leaderboard shows, in sentences."""

from crossfield.evaluation.leaderboard import Contest, Leaderboard

PART_WORDS = {"valid": "validation", "test": "test"}


def verdict(board: Leaderboard, contest: Contest) -> str:
    rows = "the test rows" if board.chosen_on == "valid" else "these rows"
    figure = f"validation {contest.metric.title}" if board.chosen_on == "valid" else contest.metric.title
    if contest.too_little:
        return (
            f"Too little to tell the models apart by {contest.metric.title}: {rows} hold {contest.too_little}. "
            f"{contest.winner.name} is listed first by {figure}, which may be luck."
        )
    groups: dict[str, list[str]] = {"Better than": [], "Too close to call against": [], "Worse than": []}
    better, close, worse = groups.values()
    for name, gap in contest.gaps.items():
        (close if not gap.excludes_zero else better if contest.metric.sign * gap.value > 0 else worse).append(name)
    found = [f"{words} {contest.reference.name}: {', '.join(names)}." for words, names in groups.items() if names]
    opening = f"{contest.title}, by {figure}: {contest.winner.name}."
    return " ".join([opening, *([f"On {rows}, with 95% confidence:"] if found else []), *found])


def warnings(board: Leaderboard) -> list[str]:
    """Where a baseline beats the winner."""
    winner, metric, found = board.winner, board.metric, []
    if board.contests[0].too_little:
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
    key = next(iter(board.popularity), None)
    if key in winner.test and board.popularity[key] > winner.test[key]:
        found.append(
            f"The baseline popularity beats the winner, {winner.name}, at recommending: "
            f"{top_k_title(key)} {board.popularity[key]:.4f} against {winner.test[key]:.4f}."
        )
    return found


def top_k_title(key: str) -> str:
    return key.replace("_at_", "@").replace("ndcg", "NDCG")


def notes(board: Leaderboard) -> list[str]:
    found = list(board.notes)
    if board.summary and any(entry.kind == "model" and len(entry.seeds["test"]) == 1 for entry in board.entries):
        found.append("With one seed, intervals leave out the noise between seeds; list more in conf/pipeline.yaml.")
    if listed := [entry.name for entry in board.entries if entry.kind == "outside" and not entry.eligible]:
        found.append(f"Listed without validation rows, so not in the running: {', '.join(listed)}.")
    return found
