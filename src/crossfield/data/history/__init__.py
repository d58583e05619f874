"""Features of other rows' outcomes: of earlier rows where there is a time, and else of other folds."""
