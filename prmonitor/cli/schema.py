"""`prmonitor schema`."""


def schema() -> None:
    """Print the config's JSON Schema, for completion and checks in an editor."""
    from prmonitor.config.schema import json_schema

    print(json_schema(), end="")
