import pytest

from streamd.daemon.watch import Watch
from streamd.wire.results import Track

MS = 1_000_000


def stamped(watch, now_ms, sent_ms=None, period_ms=100, state="tracking", reason=None):
    track = Track(stream="a", seq=0, time_ns=0, gantry_deg=0, state=state, beam_hold=state != "tracking", reason=reason)
    watch.stamp(track, period_ms, None if sent_ms is None else sent_ms * MS, now_ms * MS, now_ms * MS)
    return track


def test_three_silent_periods_lose_the_feed():
    watch = Watch()
    statuses = [watch.state(0)]
    assert stamped(watch, 1000).valid_for_ms == 300
    statuses += [watch.state(1299 * MS), watch.state(1301 * MS)]
    assert statuses == [
        ("ready", True),
        ("streaming", False),
        ("feed_lost", True),
    ]


@pytest.mark.parametrize(("sent_ms", "reason"), [(None, None), (4990, None), (4000, "stale"), (6000, "stale")])
def test_a_stale_frame_holds(sent_ms, reason):
    track = stamped(Watch(), 5000, sent_ms)
    assert (track.beam_hold, track.reason) == (reason is not None, reason)


def test_a_second_sender_holds_the_first_one_too():
    watch = Watch()
    stamped(watch, 0, state="rejected", reason="two_senders")
    assert [stamped(watch, now_ms).reason for now_ms in (500, 1500)] == ["two_senders", None]


def test_a_long_pause_in_the_senders_clock_cannot_stretch_validity():
    assert stamped(Watch(), 0, period_ms=60_000).valid_for_ms == 1000


def test_two_senders_under_one_name_are_held_but_one_repeated_frame_is_not():
    watch, reasons = Watch(), []
    for now_ms in range(0, 600, 100):
        reasons.append(stamped(watch, now_ms).reason)
        stamped(watch, now_ms + 50, state="rejected", reason="out_of_order")
    assert reasons == [None] * 4 + ["two_senders"] * 2
