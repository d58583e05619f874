"""From files as people save them to frames of clean text."""
