"""A valid config as text, to vary one part at a time."""

LABELS = "wait: 10m, missing: unknown"


def config_text(top="", monitor="", predictions="", labels=LABELS, thresholds="[0.5]", bound=None):
    """Parts by line: predictions 3, labels 4, thresholds 5, bound 6, monitor 7, top 8."""
    return "\n".join(
        [
            "monitors:",
            "  m:",
            f"    predictions: {{topic: p, {predictions}}}",
            f"    labels: {{{'' if 'sources' in labels else 'topic: l, '}{labels}}}",
            f"    thresholds: {thresholds}",
            "    bounds:" + ("" if bound is None else f" [{{{bound}}}]"),
            f"    {monitor}",
            top,
        ]
    )
