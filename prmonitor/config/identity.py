"""The settings that stored counts and held events cannot survive a change of."""

from prmonitor.config.schema import LabelSource, MonitorConfig, StreamConfig


def counting_identity(monitor: MonitorConfig) -> dict[str, str]:
    """Text to store and compare, by the config key that it stands for."""
    predictions, sources = monitor.predictions, monitor.labels.sources
    return {
        "predictions.topic": predictions.topic or "",
        "predictions.id": _id(predictions),
        "predictions.weight": _used(predictions.weight is not None),
        "labels.topic": ", ".join(source.topic or "" for source in sources),
        "labels.id": ", ".join(map(_id, sources)),
        "labels.weight": _used(any(source.weight is not None for source in sources)),
        "labels.sources": ", ".join(_which(source, sources) for source in sources),
        "classes": ", ".join(monitor.classes),
    }


def _id(stream: StreamConfig) -> str:
    return " + ".join(" or ".join(path.text for path in field.paths) for field in stream.id)


def _used(used: bool) -> str:
    return "set" if used else "not set"


def _which(source: LabelSource, sources: tuple[LabelSource, ...]) -> str:
    """Held labels refer to their source by position, so two on one topic must not swap."""
    if sum(other.topic == source.topic for other in sources) == 1:
        return source.topic or ""
    where = sorted(f"{path.text}={list(values)}" for path, values in source.where.items())
    what = source.label.text if source.value is None else f"value={source.value}"
    return f"{source.topic or ''} ({' '.join([what, *where])})"
