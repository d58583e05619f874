"""Trains one model, once for each seed."""

import sys

from crossfield import stages

stages.train(sys.argv[1])
