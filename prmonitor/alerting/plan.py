"""From a monitor's config to what the core must count for it."""

from collections.abc import Iterator
from dataclasses import replace

from prmonitor.alerting import histograms
from prmonitor.alerting.checks import checks_of
from prmonitor.config.schema import MonitorConfig
from prmonitor.model.spec import FOREVER_MS, HistogramSpec, MonitorSpec


def monitor_spec(config: MonitorConfig) -> MonitorSpec:
    """With the extra histograms that this config's bounds and estimates read, and no others."""
    spec = MonitorSpec(
        wait_ms=config.labels.wait.ms,
        missing_is_negative=config.labels.missing == "negative",
        thresholds=tuple(map(config.thresholds_of, _targets(config))),
        windows=tuple((window.text, window.ms) for window in config.windows),
        classes=config.classes,
        segments=tuple(field.text for field in config.segments),
        max_segment_values=config.max_segment_values,
        prediction_weights=config.predictions.weight is not None,
        label_weights=any(source.weight for source in config.labels.sources),
    )
    return _with(spec, [*_for_bounds(config), *_for_estimates(config)])


def reference_spec(config: MonitorConfig) -> MonitorSpec:
    """For reading the reference files: one window that holds everything."""
    spec = replace(monitor_spec(config), windows=(("all", FOREVER_MS),), extra=())
    wanted = [
        histograms.baseline_histogram(check)
        for check in checks_of(config)
        if check.kind == "max_drop" and check.bound.baseline == "reference"
    ]
    if histograms.estimated_windows(config):
        for target in _targets(config):
            wanted += histograms.score_histograms(config, "settled", FOREVER_MS, target)
    return _with(spec, wanted)


def _targets(config: MonitorConfig) -> range:
    return range(len(config.classes) or 1)


def _with(spec: MonitorSpec, wanted: list[HistogramSpec]) -> MonitorSpec:
    own = set(spec.histograms())
    return replace(spec, extra=tuple(t for t in dict.fromkeys(wanted) if t not in own))


def _for_bounds(config: MonitorConfig) -> Iterator[HistogramSpec]:
    for check in checks_of(config):
        if check.kind == "max_drop" and check.bound.baseline != "reference":
            yield histograms.baseline_histogram(check)
        if check.metric == "average_precision":
            yield histograms.curve_histogram(check, check.view)
        yield from histograms.axis(check)
        yield from histograms.diagnosis_histograms(check)


def _for_estimates(config: MonitorConfig) -> Iterator[HistogramSpec]:
    for window in histograms.estimated_windows(config):
        for target in _targets(config):
            yield from histograms.score_histograms(config, "live", window.ms, target)
            yield from histograms.calibration_histograms(config, window.ms, target)
