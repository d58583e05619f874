"""The epoch loop, and one Learner for each family of models."""
