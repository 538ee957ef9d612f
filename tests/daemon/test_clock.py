"""Which reading of the time is believed, as timelines."""

import pytest

from prmonitor.clock import Clock
from prmonitor.model.events import MAX_AHEAD_MS
from tests.support.monitors import DAY, HOUR, MINUTE, SECOND, T0


class Host(Clock):
    """`true_ms` passes, and the wall clock is `error_ms` ahead of it."""

    def __init__(self, error_ms=0, downtime_ms=None, punctual=("scores",)):
        self.true_ms, self.error_ms, self.paused_ms = T0, error_ms, 0
        super().__init__(lambda: self.true_ms + self.error_ms, self._awake_ms)
        if downtime_ms is not None:
            self.resume(T0 - downtime_ms, punctual)

    def _awake_ms(self):
        return self.true_ms - T0 - self.paused_ms

    def pause(self, duration_ms):
        """As a virtual machine is paused: the monotonic clock misses it."""
        self.true_ms += duration_ms
        self.paused_ms += duration_ms

    def timer_s(self):
        return self.true_ms / 1000

    def run(self, duration_ms, delay_ms=0, records=True):
        """Return how far ahead of the true time a watermark could have gone."""
        ahead_ms = []
        for _ in range(duration_ms // SECOND):
            self.true_ms += SECOND
            if records:
                self.note_record("scores", self.true_ms - delay_ms, is_last=True, is_live=True)
            self.review(is_caught_up=True)
            ahead_ms.append(self.earliest_ms() - self.true_ms)
            assert self.latest_ms() + MAX_AHEAD_MS >= self.true_ms - delay_ms or not records
        return max(ahead_ms)

    def is_right(self):
        return (self.earliest_ms(), self.now_ms(), self.disagreement_ms()) == (
            self.true_ms,
        ) * 2 + (0,)


@pytest.mark.parametrize("delay_ms", [0, 3 * HOUR])
@pytest.mark.parametrize("records", [True, False])
@pytest.mark.parametrize("step_ms", [20 * SECOND, 2 * HOUR, -10 * MINUTE, -400 * DAY])
def test_a_wrong_step_is_never_believed(step_ms, records, delay_ms):
    host = Host()
    host.run(MINUTE, delay_ms)
    host.error_ms = step_ms
    assert host.run(HOUR, delay_ms, records) <= 0
    assert (host.now_ms(), host.disagreement_ms()) == (host.true_ms, step_ms)
    host.error_ms = 0
    assert host.is_right()


@pytest.mark.parametrize("error_ms", [-2 * HOUR, -20 * SECOND, 20 * SECOND, 2 * HOUR])
def test_a_correction_is_believed_once_it_has_lasted(error_ms):
    host = Host(error_ms)
    host.run(MINUTE)
    host.error_ms = 0
    host.run(20 * SECOND)
    assert host.disagreement_ms() == -error_ms
    host.run(20 * SECOND)
    assert host.is_right()
    assert host.is_in_the_future(host.true_ms + error_ms) == (error_ms == 2 * HOUR)


def test_punctual_records_confirm_a_downtime_at_once():
    host = Host(downtime_ms=DAY)
    host.run(SECOND)
    assert host.is_right()


@pytest.mark.parametrize("delay_ms", [3 * MINUTE, 3 * HOUR])
def test_records_that_always_come_late_do_not_contradict_a_downtime(delay_ms):
    before = Host()
    before.run(MINUTE, delay_ms)
    host = Host(downtime_ms=DAY, punctual=before.punctual)
    for _ in range(62):
        host.run(SECOND, delay_ms)
        assert not host.disagreement_ms()
    assert host.is_right()


def test_one_late_record_does_not_contradict_a_downtime():
    host = Host(downtime_ms=10 * MINUTE)
    host.run(SECOND, delay_ms=3 * MINUTE)
    host.run(20 * SECOND, records=False)
    assert host.is_right()


def test_a_reconnect_after_a_first_start_is_no_downtime():
    host = Host()
    host.run(MINUTE)
    host.error_ms = 2 * HOUR
    host.resume(host.true_ms, ())
    assert host.run(HOUR, records=False) <= 0


def test_a_late_record_from_before_does_not_bear_out_a_step_back():
    host = Host()
    host.run(SECOND, delay_ms=12 * MINUTE)
    host.error_ms = -10 * MINUTE
    host.run(HOUR, records=False)
    assert host.now_ms() == host.true_ms


@pytest.mark.parametrize("delay_ms", [0, 3 * HOUR])
def test_records_bear_out_a_pause(delay_ms):
    host = Host()
    host.run(MINUTE, delay_ms)
    host.pause(10 * MINUTE)
    host.run(32 * SECOND, delay_ms)
    assert host.is_right()


def test_another_replica_bears_out_a_pause_and_we_do_not():
    host = Host()
    host.pause(10 * MINUTE)
    host.run(MINUTE, records=False)
    host.note_watermark(host.earliest_ms())
    assert host.disagreement_ms() == 10 * MINUTE
    host.note_watermark(host.true_ms - 2 * SECOND)
    assert host.is_right()


@pytest.mark.parametrize("error_ms", [0, -30 * MINUTE])
def test_what_others_counted_during_a_pause_is_not_in_the_future(error_ms):
    """Whether or not NTP has yet set the wall clock."""
    host = Host(downtime_ms=0)
    host.run(MINUTE)
    host.pause(30 * MINUTE)
    host.error_ms = error_ms
    host.resume(host.true_ms, ())
    assert not host.is_in_the_future(host.true_ms)


@pytest.mark.parametrize("records", [True, False])
@pytest.mark.parametrize("age_ms", [2 * HOUR, DAY])
def test_a_back_filled_record_does_not_bear_out_a_wrong_step(age_ms, records):
    host = Host()
    host.note_record("labels", T0 - age_ms, is_last=True, is_live=True)
    host.run(MINUTE)
    host.error_ms = 2 * HOUR
    host.note_record("labels", host.true_ms, is_last=True, is_live=True)
    assert host.run(HOUR, records=records) <= 0


def test_a_topic_that_ends_now_confirms_the_host_before_others_are_read():
    host = Host()
    host.note_record("scores", T0, is_last=True, is_live=False)
    host.note_record("labels", T0 + 20 * HOUR, is_last=True, is_live=False)
    assert host.latest_ms() == T0 and host.is_right()


@pytest.mark.parametrize(("downtime_ms", "doubt_ms"), [(MINUTE, 6 * SECOND), (3 * DAY, MINUTE)])
def test_quiet_topics_get_a_moment_to_contradict_a_downtime(downtime_ms, doubt_ms):
    host = Host(downtime_ms=downtime_ms)
    assert host.run(doubt_ms, records=False) == -downtime_ms
    assert not host.disagreement_ms()
    host.run(SECOND, records=False)
    assert host.is_right()


@pytest.mark.parametrize("downtime_ms", [SECOND, HOUR])
@pytest.mark.parametrize("error_ms", [2 * HOUR, -10 * MINUTE])
def test_a_step_across_a_restart_is_never_believed(error_ms, downtime_ms):
    host = Host(error_ms, downtime_ms)
    assert host.run(HOUR) <= 0
    assert host.disagreement_ms() == pytest.approx(error_ms, abs=SECOND)
    assert not host.is_in_the_future(T0 - downtime_ms)


def test_a_producer_with_a_fast_clock_does_not_outvote_a_confirmed_host():
    host = Host()
    host.run(SECOND)
    host.note_record("scores", T0 + HOUR, is_last=True, is_live=True)
    assert host.latest_ms() == host.true_ms and host.is_right()
