"""`prmonitor init`: a config guessed from samples of two topics."""
