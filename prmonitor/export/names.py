"""Every metric's name, type and help text. docs/metrics.md is tested against this module."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, eq=False)
class Name:
    text: str
    kind: Literal["gauge", "counter", "histogram"]
    help: str


ALL: list[Name] = []


def _name(text: str, help: str, kind: Literal["gauge", "counter", "histogram"] = "gauge") -> Name:
    ALL.append(Name(f"prmonitor_{text}", kind, help))
    return ALL[-1]


RATIO = {
    "precision": _name("precision_ratio", "TP / (TP + FP) over the window."),
    "recall": _name("recall_ratio", "TP / (TP + FN) over the window."),
    "f1": _name("f1_ratio", "The harmonic mean of precision and recall."),
}
INTERVAL = {
    "precision": _name("precision_interval_ratio", "The 95% Wilson interval of precision."),
    "recall": _name("recall_interval_ratio", "The 95% Wilson interval of recall."),
}
CONFUSION = _name("confusion", "Predictions in a cell of the confusion matrix, or their weight.")
FLAGGED = _name("flagged_ratio", "The share of predictions at or above the threshold.")
COVERAGE = _name("label_coverage_ratio", "The share of predictions that have a label.")
AVERAGE_PRECISION = _name("average_precision_ratio", "The area under the precision-recall curve.")
WITHHELD = _name("withheld", "1 where a ratio is left out, with the reason.")

SEGMENT_RATIO = {
    "precision": _name("segment_precision_ratio", "Precision for one segment value."),
    "recall": _name("segment_recall_ratio", "Recall for one segment value."),
}
SEGMENT_CONFUSION = _name("segment_confusion", "The confusion matrix of one segment value.")
SEGMENT_WITHHELD = _name("segment_withheld", "1 where a segment value's ratio is left out.")

TOP_RATIO = {
    "precision": _name("top_class_precision_ratio", "Precision when the highest score decides."),
    "recall": _name("top_class_recall_ratio", "Recall when the highest score decides."),
}
TOP_MEAN = {
    "precision": _name("top_class_mean_precision_ratio", "Top-class precision over all classes."),
    "recall": _name("top_class_mean_recall_ratio", "Top-class recall over all classes."),
}
TOP_CONFUSION = _name("top_class_confusion", "The confusion matrix when the highest score decides.")

ESTIMATED = {
    "precision": _name("estimated_precision_ratio", "Precision inferred from scores, not labels."),
    "recall": _name("estimated_recall_ratio", "Recall inferred from scores, not labels."),
}
ESTIMATE_ERROR = _name("estimate_error_ratio", "The mean absolute error of recent estimates.")

BOUND = _name("bound_ratio", "A limit in force, from the bounds in the config.")
ALERT_FIRING = _name("alert_firing", "1 while the alert fires, else 0.")
FEASIBLE = _name("feasible_threshold", "The lowest and highest threshold that meet a bound.")
SUGGESTED_THRESHOLD = _name("suggested_threshold", "A threshold that meets a bound with a margin.")
SUGGESTED = {
    "precision": _name("suggested_precision_ratio", "Precision at the suggested threshold."),
    "recall": _name("suggested_recall_ratio", "Recall at the suggested threshold."),
}
BASELINE = {
    "precision": _name("baseline_precision_ratio", "Precision over a bound's baseline."),
    "recall": _name("baseline_recall_ratio", "Recall over a bound's baseline."),
}

EVENTS = _name("events_total", "Events read, by outcome.", "counter")
PENDING = _name("pending_predictions", "Predictions that are held and have no label yet.")
FATES = _name("accepted_predictions", "Where all accepted predictions are now.")
MATCHED = _name("matched_labels_total", "Accepted labels that found their prediction.", "counter")
ORPHANS = _name("orphan_labels_total", "Accepted labels that never found one.", "counter")
DELAY = _name("label_delay_seconds", "From a prediction to its first label.", "histogram")
LAST_EVENT = _name("last_event_timestamp_seconds", "When the stream's latest event arrived.")
CLOCK = _name("clock_timestamp_seconds", "The time up to which every partition has been read.")
LAG = _name("consumer_lag_messages", "Messages in the topic that are not read yet.")
CAUGHT_UP = _name("caught_up", "1 once every partition has been read to its end since the start.")
SOURCE_PROBLEM = _name("source_problem", "1 for each fault that keeps a monitor from reading.")
LOSSES = _name("data_losses_total", "Times that unread events were lost.", "counter")
HELD = _name("held_events", "Predictions and labels in memory.")
HELD_BYTES = _name("held_bytes", "The memory that held events take.")
SAMPLE = _name("sample_ratio", "The share of ids that is kept: 1 until memory runs out.")

DAEMON_PROBLEM = _name("daemon_problem", "1 for each fault of the daemon as a whole.")
CHECKPOINT = _name("checkpoint_timestamp_seconds", "When the state was last saved.")
RELOAD_OK = _name("config_last_reload_successful", "0 if the last reload kept the old config.")
RELOADED = _name("config_last_reload_success_timestamp_seconds", "When the config was loaded.")
SENDS = _name("alertmanager_requests_total", "Requests to an Alertmanager.", "counter")
FAILED_SENDS = _name("alertmanager_failures_total", "Requests that failed.", "counter")
BUILD = _name("build_info", "Always 1, with the versions as labels.")
