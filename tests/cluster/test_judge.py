"""Which replica decides, and what the others announce."""

from dataclasses import dataclass, field

from prmonitor.alerting.verdict import Alert, Verdict
from prmonitor.cluster.judge import SharedJudge


@dataclass
class Replica:
    """Its own judge finds whatever is in `finds`. `kafka` is shared."""

    kafka: dict
    finds: set = field(default_factory=set)
    mandate: object = None
    is_caught_up: bool = True
    restored_from: object = None

    def __post_init__(self):
        self.shared = SharedJudge(
            self.make, lambda: self.kafka.get("m"), lambda: self.mandate, lambda: self.is_caught_up
        )

    def make(self, state):
        self.restored_from = state
        return self

    def evaluate(self, *_, **__):
        names = ("RecallLow", "MonitorLagging")
        return Verdict(tuple(Alert(n, "warning", firing=n in self.finds) for n in names))

    def state(self):
        return sorted(self.finds)

    def announces(self):
        return {a.name for a in self.shared.evaluate(None, None, now_ms=0).alerts if a.firing}

    def commit(self):
        self.kafka["m"] = self.shared.decision()


def test_nobody_announces_an_alert_before_it_is_committed_and_then_all_do():
    kafka = {}
    decider, follower = Replica(kafka, {"RecallLow"}, mandate=object()), Replica(kafka)
    assert decider.announces() == follower.announces() == set()
    assert follower.shared.decision() is None
    decider.commit()
    assert (
        decider.announces() == follower.announces() == Replica(kafka).announces() == {"RecallLow"}
    )


def test_a_successor_takes_up_the_committed_state_and_waits_for_whole_counts():
    kafka = {}
    first, second = Replica(kafka, {"RecallLow"}, mandate=object()), Replica(kafka)
    first.announces()
    second.announces()
    first.commit()
    second.mandate, second.is_caught_up = object(), False
    assert second.shared.decision() is None
    second.announces()
    assert second.restored_from == ["RecallLow"]
    second.commit()
    assert second.announces() == {"RecallLow"}
    second.is_caught_up = True
    second.announces()
    second.commit()
    first.mandate = None
    assert first.announces() == second.announces() == set()


def test_a_replica_without_kafka_can_still_say_that_it_is_behind():
    assert Replica({}, {"RecallLow", "MonitorLagging"}).announces() == {"MonitorLagging"}
