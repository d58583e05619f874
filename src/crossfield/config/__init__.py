"""From `conf/` to checked settings, for one run or for each DVC stage."""
