"""The `crossfield` command."""
