"""Deciding when a bound's alert fires and resolves."""
