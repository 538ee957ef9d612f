"""Looking at samples of the real topics, for `check` and `init`."""
