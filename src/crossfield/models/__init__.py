"""One file a model: a batch of ids in, scores out. A score is a logit, or a rating for matrix factorization."""
