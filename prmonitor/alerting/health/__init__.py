"""Alerts on the feeds and on the monitor itself. They need no config."""
