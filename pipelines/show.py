"""Prints the leaderboard and registers the champion, whether or not anything was retrained."""

from crossfield import stages

stages.show()
