"""`prmonitor check`: what `run` would see, and which setting to change if that is wrong."""
