"""The daemon's engine and alert rules over past events. See docs/python.md."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from prmonitor.replay.engine import replay

__all__ = ["replay"]


def __getattr__(name: str) -> Any:
    """The daemon imports this package for its reference, and must not pay for the rest."""
    if name != "replay":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from prmonitor.replay.engine import replay

    return replay
