"""One file a model. Each is a Scorer: encoded rows in, scores out."""
