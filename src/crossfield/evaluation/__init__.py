"""The leaderboard: baselines, the blend, intervals and the report. Nothing here imports torch."""
