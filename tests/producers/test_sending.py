from importlib import import_module

import pytest

from processor.cli.produce import paced
from producers import DriftlineError
from producers.messages import as_line
from producers.synthetic import LinearStream
from producers.synthetic.base import over_keys


def test_keys_take_turns_and_each_has_a_stream_of_its_own():
    keyed = list(over_keys(LinearStream(steps=5, seed=7), keys=2))
    assert [key for key, _ in keyed] == ["key-0", "key-1", "key-0", "key-1", "key-0"]
    assert [message for _, message in keyed[1::2]] == list(LinearStream(steps=2, seed=8))


def test_pacing_holds_the_rate_and_does_not_burst_after_a_stall(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(import_module("processor.cli.produce"), "time", clock := Clock())
    times = []
    for item in paced(range(6), rate=2):
        times.append(clock.now)
        clock.sleep(10 if item == 2 else 0.1)
    assert times == pytest.approx([0, 0.5, 1, 11, 11.4, 11.9])


def test_a_key_cannot_break_the_line_format():
    with pytest.raises(DriftlineError, match="tab"):
        as_line("a\tb", {"x": 1})
