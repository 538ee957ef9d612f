"""Logging to stderr, as text or as JSON lines."""

import json
import logging

from prmonitor.model.text import escaped, iso


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time, level = iso(int(record.created * 1000), "milliseconds"), record.levelname.lower()
        if self._as_json:
            fields = getattr(record, "fields", {})
            return json.dumps(
                {"time": time, "level": level, "message": super().format(record)} | fields
            )
        # Events are quoted in messages, and must not forge a line or steer the terminal.
        text = escaped(record.getMessage())
        trace = f"\n{self.formatException(record.exc_info)}" if record.exc_info else ""
        return f"{time} {level:<7} {text}{trace}"


def configure(as_json: bool, level: int = logging.INFO) -> None:
    """Libraries stay silent: we report their failures ourselves, without their secrets."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(as_json))
    logging.getLogger().addHandler(logging.NullHandler())
    for name in ("prmonitor", "uvicorn.error"):
        logging.getLogger(name).addHandler(handler)
    logging.getLogger("prmonitor").setLevel(level)
