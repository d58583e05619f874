"""Prints the leaderboard, whether or not anything was retrained."""

import os
import sys
from pathlib import Path

command = Path(sys.executable).with_name("crossfield")
print(Path("build/report/leaderboard.txt").read_text("utf-8"))
print("Report:  build/report/report.html")
print("Winner:  build/champion")
print(f"MLflow:  {os.path.relpath(command) if command.is_relative_to(Path.cwd()) else 'crossfield'} ui")
