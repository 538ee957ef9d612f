"""The alerts of a whole monitor: an evaluator for each variant's scores, and for its decisions."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from prmonitor.aggregate.counts import Counts
from prmonitor.alerting.diagnosis.wording import not_compared
from prmonitor.alerting.doubts import Doubts
from prmonitor.alerting.evaluator import Evaluator
from prmonitor.alerting.rules.champion import Rivalry
from prmonitor.alerting.verdict import Alert, Verdict, segment_values
from prmonitor.config.monitor import MonitorConfig
from prmonitor.model.batch import CONFLICT, Problem, Rejection, conflict_advice
from prmonitor.model.counters import Counters
from prmonitor.model.spec import WHOLE, Part
from prmonitor.model.variants import incumbent, lag_ms, retired

_ABOUT_COUNTS = ("RecallUnmeasurable",)
"""The other health alerts are about the feeds, which all parts share."""
_PARTS, _DOUBTED = "parts", "doubted"


class MonitorEvaluator:
    """Used like an `Evaluator`. `rejections` gives recent examples, for the alerts to quote."""

    def __init__(
        self,
        config: MonitorConfig,
        state: Any = None,
        *,
        evaluation_ms: int,
        reference: Counts | None = None,
        rejections: Callable[[], Sequence[Rejection]] = tuple,
    ) -> None:
        self._config, self._evaluation_ms = config, evaluation_ms
        self._reference, self._rejections = reference, rejections
        self._is_compared = any(bound.baseline == "champion" for bound in config.bounds)
        self._saved: dict[str, Any] = dict((state or {}).get(_PARTS, {}))
        """Of parts that have yet to be seen. A replica starts before it has any counts."""
        self._doubts = Doubts(config, (state or {}).get(_DOUBTED, []))
        self._whole = self._new(WHOLE, state)
        self._parts: dict[Part, Evaluator] = {}
        self._verdicts: dict[Part, Verdict] = {}
        self._basis: list[object] = []
        self._verdict = Verdict()

    def evaluate(
        self,
        counts: Counts,
        counters: Counters,
        *,
        now_ms: int,
        problems: Sequence[Problem] = (),
        advise: bool = True,
    ) -> Verdict:
        ended = retired(counters.variants, counts.spec.longest_ms)
        self._follow(counts, counters)
        verdicts, champion = {}, self._champion(counts, counters, ended)
        for part, evaluator in {WHOLE: self._whole, **self._parts}.items():
            own = counts.parts.get(part, counts)
            if part.variant in ended and part in self._verdicts:
                verdicts[part] = self._verdicts[part]
            else:
                lag = lag_ms(counters.variants, part.variant, champion or "")
                verdicts[part] = evaluator.evaluate(
                    own, counters, now_ms=now_ms, problems=problems, advise=advise,
                    rivalry=Rivalry(part, champion, counts, lag),
                )  # fmt: skip
        advice = ""
        if counters.events["predictions", CONFLICT, ""]:
            has_variants = bool(counts.spec.max_variants)
            advice = conflict_advice(self._rejections(), has_variants, counters.variants)
        in_use = counters.variants.keys() - ended.keys() if self._is_compared else ()
        left_out = not_compared(self._config.champion, champion, in_use)
        basis = [*verdicts, *map(id, verdicts.values()), ended, advice, left_out]
        if basis != self._basis:
            merged = self._merged(verdicts, ended)
            alerts = self._doubts.sorted_out(merged.alerts, counts, advice)
            warnings = (*merged.warnings, *left_out)
            self._basis, self._verdict = basis, replace(merged, alerts=alerts, warnings=warnings)
        self._verdicts = verdicts
        counts.pin(self, segment_values(alert for alert in self._verdict.alerts if alert.firing))
        return self._verdict

    def first_paged(self, alerts: Sequence[Alert]) -> None:
        """As `Evaluator.first_paged`."""
        for part, evaluator in {WHOLE: self._whole, **self._parts}.items():
            if own := [alert for alert in alerts if alert.variant == part.variant]:
                evaluator.first_paged({replace(alert, variant="").identity for alert in own})

    def due_ms(self, counts: Counts, counters: Counters) -> float:
        """As `Evaluator.due_ms`. A variant that is dated ahead may soon outlast another."""
        if any(own.last_ms >= counts.watermark_ms for own in counters.variants.values()):
            return counts.watermark_ms
        ended = retired(counters.variants, counts.spec.longest_ms)
        in_use = {part: own for part, own in self._parts.items() if part.variant not in ended}
        each = {WHOLE: self._whole, **in_use}.items()
        return min(own.due_ms(counts.parts.get(part, counts), counters) for part, own in each)

    def state(self) -> Any:
        parts = self._saved | {json.dumps(part): own.state() for part, own in self._parts.items()}
        own = {_PARTS: parts, _DOUBTED: self._doubts.episodes}
        return self._whole.state() | {key: value for key, value in own.items() if value}

    def _champion(self, counts: Counts, counters: Counters, ended: Mapping[str, int]) -> str | None:
        """None unless a bound compares with it, and it is in use."""
        if not self._is_compared:
            return None
        name = self._config.champion or incumbent(counters.variants, counts.spec.longest_ms)
        return name if name in counters.variants and name not in ended else None

    def _new(self, part: Part, state: Any) -> Evaluator:
        config, reference = self._config.of_scores(), self._reference
        if part.kind == "decisions":
            config = self._config.of_decisions()
            reference = reference and reference.open(Part(kind="decisions"))
        return Evaluator(
            config,
            evaluation_ms=self._evaluation_ms,
            state=state,
            reference=reference,
            monitor=self._config,
        )

    def _follow(self, counts: Counts, counters: Counters) -> None:
        kinds = ("scores", "decisions") if self._config.has_decision_bounds else ("scores",)
        for part in self._parts.keys() - counts.parts.keys():
            self._saved[json.dumps(part)] = self._parts.pop(part).state()
        for part in counts.parts:
            if part.kind in kinds and part not in self._parts:
                self._parts[part] = self._new(part, self._saved.pop(json.dumps(part), None))
        if self._saved and (counters.variants or not counts.spec.max_variants):
            known = counters.variants or [""]
            self._saved = {k: v for k, v in self._saved.items() if json.loads(k)[0] in known}

    def _merged(self, verdicts: Mapping[Part, Verdict], ended: Mapping[str, int]) -> Verdict:
        alerts: dict[object, Alert] = {}
        for part, verdict in verdicts.items():
            for alert in self._alerts(part, verdict):
                if alert.firing and part.variant in ended:
                    ended_ms = max(ended[part.variant], alert.fired_at_ms or 0)
                    alert = replace(alert, firing=False, resolved_at_ms=ended_ms)
                if alert.firing or alert.identity not in alerts:
                    alerts[alert.identity] = alert
        has_variants = self._config.predictions.variant is not None
        own = {p: verdict for p, verdict in verdicts.items() if bool(p.variant) == has_variants}
        return replace(
            verdicts[WHOLE],
            alerts=tuple(alerts.values()),
            advice=tuple(replace(a, variant=p.variant) for p in own for a in own[p].advice),
            estimates=tuple(replace(e, variant=p.variant) for p in own for e in own[p].estimates),
            warnings=tuple(
                f"Variant {p.variant}: {text}" if p.variant else text
                for p in own
                for text in own[p].warnings
            ),
        )

    def _alerts(self, part: Part, verdict: Verdict) -> Iterator[Alert]:
        is_counted = bool(part.variant) == (self._config.predictions.variant is not None)
        for alert in verdict.alerts:
            if alert.bound or alert.name in _ABOUT_COUNTS:
                if is_counted:
                    yield replace(alert, variant=part.variant) if part.variant else alert
            elif part == WHOLE:
                yield alert
