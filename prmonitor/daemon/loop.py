"""The main loop: count, evaluate, store, notify, in that order."""

import logging
import os
import signal
from collections.abc import Callable, Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from itertools import count

from prmonitor.aggregate.comparison.sources import of_windows
from prmonitor.aggregate.counts import Counts, Snapshot
from prmonitor.aggregate.history.past import Past
from prmonitor.alerting.health.config_files import file_alert
from prmonitor.alerting.parts import MonitorEvaluator
from prmonitor.alerting.verdict import Alert
from prmonitor.clock import Clock
from prmonitor.config.extras import runnable
from prmonitor.config.last_good import LastGood, with_secrets, without_secrets
from prmonitor.config.load import ConfigFile
from prmonitor.config.monitor import MonitorConfig, join_identity
from prmonitor.config.schema import Config
from prmonitor.daemon.announcer import Announcer
from prmonitor.daemon.counting import CountSource
from prmonitor.daemon.notes import EpisodeLog
from prmonitor.daemon.rejections import RejectionLog
from prmonitor.daemon.warmup import warm_up
from prmonitor.errors import Failure, InputError, MonitorsRefused
from prmonitor.export.alertmanager import Notifier
from prmonitor.export.report import MonitorReport, Report, Scope
from prmonitor.export.routing import Routing
from prmonitor.export.web.server import WebServer
from prmonitor.model.batch import Problem, SourceStatus
from prmonitor.model.text import duration

log = logging.getLogger(__name__)

EVALUATE_EVERY_MS = 1000
_QUIET_EVERY_MS, _QUIET_TIMES_A_WINDOW = 15_000, 240
"""A monitor without events is evaluated so seldom, but four times in each of its buckets."""
_STEP_S, _IDLE_STEP_S = 0.25, 1.0
"""A step ends sooner if there is news. A signal waits for it."""
_SLOW_START_STEPS = 12
_NEEDS_RESTART = ("web", "cluster")
_AS_SCRAPED = Scope()


@dataclass
class _Watch:
    config: MonitorConfig
    reference: Counts | None
    announcer: Announcer
    rejections: RejectionLog
    episodes: EpisodeLog
    evaluated_ms: int = 0

    def has_rested(self, now_ms: int) -> bool:
        often_ms = min(window.ms for window in self.config.windows) // _QUIET_TIMES_A_WINDOW
        return abs(now_ms - self.evaluated_ms) >= min(often_ms, _QUIET_EVERY_MS)


class Daemon:
    """A context manager. `run` steps until a signal; tests call `step` themselves."""

    def __init__(
        self,
        read_config: Callable[[], ConfigFile],
        open_counts: Callable[[Config, Clock], CountSource],
        read_reference: Callable[[MonitorConfig], Counts | None],
        clock: Clock,
    ) -> None:
        self._read_config, self._open_counts = read_config, open_counts
        self._read_reference, self._clock, self._now = read_reference, clock, clock.now_ms
        self._file = read_config()
        self._last_good: LastGood | None = None
        """None until the stored state has been read."""
        self._routing = Routing()
        self._file_alerts: dict[str, Alert] = {}
        self.web = WebServer(
            self.config.web, self.status, lambda: self._is_ready and self._counts.is_ready
        )
        self._watches: dict[str, _Watch] = {}
        self._source_status = SourceStatus()
        self._is_ready = self._wants_stop = self._wants_reload = self._doubts_clock = False
        self._is_clean_exit = False
        self._reload_ok, self._reloaded_ms, self._evaluated_ms = True, self._now(), 0

    @property
    def config(self) -> Config:
        return self._file.config

    def __enter__(self) -> "Daemon":
        with ExitStack() as stack:
            # First, so that probes are answered while a large state is being restored.
            self.web.start()
            stack.callback(self.web.close)
            self._notifier = Notifier(self.config.alertmanagers, self._clock)
            stack.callback(lambda: self._notifier.close())
            with ThreadPoolExecutor(1) as beside:
                monitors = self.config.monitors.values()
                fans_out = any(own.predictions.variant or own.multilabel for own in monitors)
                shares = len({*map(join_identity, monitors)}) < len(monitors)
                formats = {s.format for m in monitors for s in (m.predictions, *m.labels.sources)}
                warming = beside.submit(warm_up, fans_out, shares, frozenset(formats))
                self._counts = self._open_counts(self.config, self._clock)
                stack.callback(lambda: self._counts.close(self._is_clean_exit))
                self._take_up(self._file)
                self._wait_for(warming, stack.close)
            self._evaluate()
            self._is_ready = True
            self._close = stack.pop_all().close
        monitors_run = ", ".join(self.config.monitors) or "none"
        log.info("Serving on %s. Monitors: %s.", self.web.url, monitors_run)
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._is_ready, self._is_clean_exit = False, kind is None
        self._close()

    def run(self, after_step: Callable[[], None] = lambda: None) -> None:
        """Until SIGTERM or SIGINT. SIGHUP reloads the config."""

        def note(number: int, _: object) -> None:
            self._wants_reload |= number == signal.SIGHUP
            self._wants_stop |= number != signal.SIGHUP

        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, note)
        with self:
            while not self._wants_stop:
                if self._wants_reload:
                    self._wants_reload = False
                    self.reload()
                is_idle = len(self._counts.quiet()) == len(self._watches) > 0
                self.step(_IDLE_STEP_S if is_idle else _STEP_S)
                after_step()
        log.info("Stopped.")

    def step(self, timeout_s: float = _STEP_S) -> None:
        try:
            rejections = self._counts.step(timeout_s)
        except MonitorsRefused:
            # Other replicas have stored a state that a monitor of ours does not fit.
            return self._take_up(self._file)
        if self._last_good is None and self._counts.is_ready:
            self._take_up(self._file)
        with self._counts.lock:
            for name, examples in rejections.items():
                self._watches[name].rejections.add(examples, self._counts.notes, self._now())
        if abs(self._now() - self._evaluated_ms) >= EVALUATE_EVERY_MS:
            if monitors := self._counts.resets():
                self._reset(monitors)
            self._evaluate()

    def reload(self) -> None:
        """A config that cannot be used changes nothing."""
        try:
            file = self._read_config()
            config = file.config
            fixed = [
                key for key in _NEEDS_RESTART if getattr(config, key) != getattr(self.config, key)
            ]
            fixed += ["state.path"] * (config.state.path != self.config.state.path)
            if fixed:
                raise InputError(f"A change of {' or '.join(fixed)} needs a restart.")
            self._take_up(file)
        except Failure as failure:
            self._reload_ok = False
            for line in ["The config was not reloaded.", *str(failure).splitlines()]:
                log.error("%s", line)
            return
        self._reload_ok, self._reloaded_ms = True, self._now()
        self._evaluate()
        log.info("Reloaded the config.")

    def status(self, scope: Scope = _AS_SCRAPED) -> Report:
        """For any thread."""
        if not self._is_ready:
            raise Failure("The daemon is starting or stopping.")
        with self._counts.lock:
            names = [name for name in self._watches if scope.monitor in (None, name)]
            return Report(
                now_ms=self._now(),
                monitors=tuple(self._monitor_report(name, scope) for name in names),
                problems=(*self._problems(), *self._broken_files()),
                reload_ok=self._reload_ok,
                reloaded_at_ms=self._reloaded_ms,
                checkpointed_at_ms=self._counts.checkpointed_at_ms,
                sends=self._notifier.sends(),
                routing=self._routing,
                file_alerts=self._file_alerts,
            )

    def _wait_for(self, warming: Future[None], close: Callable[[], None]) -> None:
        for steps in count(1):
            if wait([warming], _STEP_S).done:
                return warming.result()
            if self._wants_stop:
                close()
                log.info("Stopped.")
                # The compiler cannot be interrupted, and an ordinary exit would wait for it.
                os._exit(0)
            if steps == _SLOW_START_STEPS:
                log.info("Starting. The first start compiles for up to a minute.")

    def _reset(self, monitors: Collection[str]) -> None:
        """With the config as it is now, since a reset is mostly for a change that was refused."""
        self.reload()
        try:
            if not self._reload_ok:
                self._take_up(self._file)
        except Failure as failure:
            log.error("The reset has to wait: %s", failure)
            return
        with self._counts.lock:
            for name in self._watches.keys() & monitors:
                self._watches[name].rejections = RejectionLog(name)
        log.info("Reset %s.", ", ".join(sorted(monitors)))

    def _take_up(self, file: ConfigFile) -> None:
        """Run this config, with the last good version of each included file that is broken."""
        if (last_good := self._last_good) is None:
            last_good = with_secrets(self._counts.last_good())
        file = file.take_up(last_good, self._switch_to)
        for alert in self._file_alerts.values():
            for line in [alert.summary, *alert.description.splitlines()] if alert.firing else ():
                log.error("%s", line)
        if self._counts.is_ready:
            self._last_good = file.last_good
            self._counts.keep_last_good(without_secrets(self._last_good))

    def _switch_to(self, file: ConfigFile) -> None:
        config, references, notifier = runnable(file), self._references(file), self._notifier
        with ExitStack() as undo, self._counts.lock:
            if config.alertmanagers != self.config.alertmanagers:
                notifier = undo.enter_context(closing(Notifier(config.alertmanagers, self._clock)))
            self._counts.reconfigure(config)
            undo.pop_all()
            if notifier is not self._notifier:
                self._notifier.close()
            self._file, self._notifier = file, notifier
            running = {name: list(own.monitors) for name, own in file.included.items()}
            self._routing = Routing(config, running)
            self._file_alerts = {
                name: file_alert(own.faults, running[name]) for name, own in file.included.items()
            }
            self._watch(references)

    def _monitor_report(self, name: str, scope: Scope) -> MonitorReport:
        watch, source = self._watches[name], self._source_status
        counts, counters, is_whole = self._counts.counts(name)
        sides = {} if scope.is_brief else of_windows(counts)
        charted = counts.spec.window_specs() if scope.timelines else []
        return MonitorReport(
            name=name,
            config=watch.config,
            snapshot=Snapshot(counts.spec, counts.tables(scope.is_brief), counters, sides),
            verdict=watch.announcer.verdict,
            timelines=counts.timelines(spec for _, spec in charted),
            lag=source.lag.get(name, {}),
            problems=source.problems.get(name, ()),
            rejections=watch.rejections.recent(self._counts.notes),
            caught_up=name in source.caught_up,
            has_counts=is_whole,
            past=Past.of(counts) if scope.past else None,
            past_episodes=watch.episodes.episodes(self._now()) if scope.past else (),
        )

    def _references(self, file: ConfigFile) -> dict[str, Counts | None]:
        references, reasons = {}, {}
        for name, config in file.config.monitors.items():
            try:
                references[name] = self._read_reference(config)
            except InputError as error:
                if (watch := self._watches.get(name)) and watch.config == config:
                    log.warning("Monitor %s keeps the reference that it has. %s", name, error)
                    references[name] = watch.reference
                else:
                    reasons[name] = str(error)
        if reasons:
            raise file.refusal(reasons)
        return references

    def _broken_files(self) -> list[Problem]:
        alerts = self._file_alerts.values()
        return [Problem("config_file", "", alert.summary) for alert in alerts if alert.firing]

    def _watch(self, references: dict[str, Counts | None]) -> None:
        before, self._watches = self._watches, {}
        for name, config in self.config.monitors.items():
            rejections = before[name].rejections if name in before else RejectionLog(name)
            new_evaluator = partial(
                MonitorEvaluator,
                config,
                evaluation_ms=EVALUATE_EVERY_MS,
                reference=references[name],
                rejections=partial(rejections.recent, self._counts.notes),
            )
            episodes = EpisodeLog(name, self._counts.notes, config.history.ms)
            announcer = Announcer(name, self._counts.alerts, new_evaluator, episodes)
            self._watches[name] = _Watch(config, references[name], announcer, rejections, episodes)

    def _problems(self) -> tuple[Problem, ...]:
        problems = self._counts.problems()
        if not (ahead_ms := self._clock.disagreement_ms()):
            return problems
        side = "ahead of" if ahead_ms > 0 else "behind"
        detail = (
            f"The host's clock is {duration(abs(ahead_ms))} {side} the time that the monotonic "
            "clock, the stored state or the records give. Windows go by the earlier of the two "
            "until they agree. Check NTP"
        )
        return (*problems, Problem("clock", "", detail))

    def _evaluate(self) -> None:
        doubt = next((problem for problem in self._problems() if problem.kind == "clock"), None)
        if doubt and not self._doubts_clock:
            log.warning("%s.", doubt.detail)
        elif self._doubts_clock and not doubt:
            log.info("The clocks agree again.")
        self._doubts_clock = doubt is not None
        self._evaluated_ms, self._source_status = self._now(), self._counts.status()
        shared, quiet = self._problems(), self._counts.quiet()
        for name, watch in self._watches.items():
            problems = (*self._source_status.problems.get(name, ()), *shared)
            is_calm = name in quiet and name in self._source_status.caught_up and not problems
            if is_calm and not watch.has_rested(self._evaluated_ms):
                continue
            watch.evaluated_ms = self._evaluated_ms if is_calm else 0
            with self._counts.lock:
                counts, counters, _ = self._counts.counts(name)
                watch.rejections.note_unused(counters, self._now())
                watch.announcer.evaluate(counts, counters, self._now(), problems)
        alerts = {name: watch.announcer.verdict.alerts for name, watch in self._watches.items()}
        for name, alert in self._file_alerts.items():
            alerts[name] = (*alerts.get(name, ()), alert)
        self._notifier.update(alerts, self._routing)
