"""A command, unlike the daemon, gives up on Kafka and says why."""

from collections.abc import Mapping, Sequence
from functools import partial

from prmonitor.clock import Clock
from prmonitor.errors import Failure
from prmonitor.ingest.kafka.faults import LASTING, Fault
from prmonitor.ingest.kafka.reader import TICK_S, Reader
from prmonitor.ingest.kafka.requests import Topic, describe
from prmonitor.model.batch import Problem
from prmonitor.model.text import closest

RETRY_FOR_S = 10.0
"""Long enough for a new leader to be elected."""


class TopicsMissing(Failure):
    def __init__(self, topics: Mapping[str, str]) -> None:
        super().__init__("\n".join(topics.values()))
        self.topics = topics
        """A message for each."""


class RetryDeadline:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._well_at = self._clock.timer_s()

    def check(self, problems: Sequence[Problem]) -> None:
        """Raise `Failure` for a problem that will not pass, or has not."""
        if not problems:
            self._well_at = self._clock.timer_s()
        for problem in problems:
            if problem.kind in LASTING or self._clock.timer_s() - self._well_at > RETRY_FOR_S:
                raise Failure(problem.detail)


def find_topics(reader: Reader) -> dict[str, Topic]:
    """Wait until the reader knows the topics that it watches."""
    brokers, deadline = reader.brokers, RetryDeadline(reader.clock)
    while True:
        reader.read(TICK_S)
        if brokers.problem:
            raise Failure(brokers.problem.detail)
        problems = [topic for topic in brokers.topics.values() if isinstance(topic, Problem)]
        if missing := [problem for problem in problems if problem.kind == "topic_missing"]:
            raise _missing(reader, missing)
        deadline.check(problems)
        if brokers.refreshes and not problems:
            return {name: t for name, t in brokers.topics.items() if isinstance(t, Topic)}


def _missing(reader: Reader, problems: list[Problem]) -> Failure:
    try:
        known = reader.brokers.call(reader.brokers.contact, partial(describe, names=None)).topics
    except Fault as fault:
        return Failure(str(fault))

    def explain(problem: Problem) -> str:
        close = closest(problem.topic, known, cutoff=0.6)
        return f"{problem.detail}; did you mean {close}?" if close else problem.detail

    return TopicsMissing({problem.topic: explain(problem) for problem in problems})
