"""From raw files to integer arrays: read, split, encode, batch."""
