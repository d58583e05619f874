"""Plumbing: atomic files, the workspace, process owners, the console."""
