"""Fits a Bayesian FM by Gibbs sampling."""
