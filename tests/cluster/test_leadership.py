"""Which replica decides, and what the others announce."""

from dataclasses import dataclass, field

from prmonitor.alerting.verdict import Alert, Verdict
from prmonitor.daemon.announcer import AlertState, Announcer, Leadership


@dataclass
class Replica:
    """Its own evaluator, which finds whatever is in `finds`, and its store in a shared `kafka`."""

    kafka: dict
    finds: set = field(default_factory=set)
    token: object = None
    is_caught_up: bool = True
    restored_from: object = None
    proposed: AlertState | None = None

    def __post_init__(self):
        self.announcer = Announcer("m", self, self.make)

    def committed(self, monitor):
        return self.kafka.get(monitor, AlertState())

    def leadership(self, monitor):
        return self.token and Leadership(self.token, self.is_caught_up)

    def propose(self, monitor, state):
        self.proposed = state
        return False

    def make(self, state):
        self.restored_from = state
        return self

    def evaluate(self, *_, **__):
        names = ("RecallLow", "MonitorLagging")
        return Verdict(tuple(Alert(n, "warning", firing=n in self.finds) for n in names))

    def first_paged(self, alerts):
        pass

    def state(self):
        return sorted(self.finds)

    def announces(self):
        self.announcer.evaluate(None, None, now_ms=0)
        return {alert.name for alert in self.announcer.verdict.alerts if alert.firing}

    def commit(self):
        self.kafka["m"] = self.proposed


def test_nobody_announces_an_alert_before_it_is_committed_and_then_all_do():
    kafka = {}
    leader, follower = Replica(kafka, {"RecallLow"}, token=object()), Replica(kafka)
    assert leader.announces() == follower.announces() == set()
    assert follower.proposed is None
    leader.commit()
    assert leader.announces() == follower.announces() == Replica(kafka).announces() == {"RecallLow"}


def test_a_successor_takes_up_the_committed_state_and_waits_for_whole_counts():
    kafka = {}
    first, second = Replica(kafka, {"RecallLow"}, token=object()), Replica(kafka)
    first.announces()
    second.announces()
    first.commit()
    second.token, second.is_caught_up = object(), False
    assert second.proposed is None
    second.announces()
    assert second.restored_from == ["RecallLow"]
    second.commit()
    assert second.announces() == {"RecallLow"}
    second.is_caught_up = True
    second.announces()
    second.commit()
    first.token = None
    assert first.announces() == second.announces() == set()


def test_a_follower_that_never_catches_up_still_follows_what_is_committed():
    kafka = {}
    leader = Replica(kafka, {"RecallLow"}, token=object())
    leader.announces()
    leader.commit()
    follower = Replica(kafka, is_caught_up=False)
    assert follower.announces() == {"RecallLow"}
    leader.finds = set()
    leader.announces()
    leader.commit()
    assert follower.announces() == set()


def test_a_replica_without_kafka_can_still_say_that_it_is_behind():
    assert Replica({}, {"RecallLow", "MonitorLagging"}).announces() == {"MonitorLagging"}
