"""The shape of the settings in `conf/`. Their values live there alone."""
