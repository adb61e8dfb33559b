"""Neither the cuts between polls, nor restores, nor what is cached changes any output."""

import random

import pytest

from tests.support.engines import CLICKS, Driver, outcomes

LIMITS = {"keyed": True, "max_models": 4, "idle_timeout": 12, "max_waiting": 6, "report_every": 2}
STREAMS = {
    "late labels, with every limit in play": CLICKS | LIMITS | {"default_label": 0},
    "held labels, and evictions": CLICKS | LIMITS | {"default_label": 0, "learn_after": 4},
    "held until the timeout": CLICKS | {"default_label": 0, "learn_after": 10},
    "early labels and copies": CLICKS | LIMITS | {"early_label_timeout": 3, "deduplicate": 5},
    "a label topic": CLICKS
    | LIMITS
    | {"label_topic": "labels", "default_label": 0, "deduplicate": 4},
    "a network": CLICKS | {"task": "regression", "hidden": [4]},
}


def traffic(driver, count=400):
    """Events, labels, arrays and junk, under a clock that runs backwards, and at times leaps."""
    chance = random.Random(0)

    def event(n):
        return {"id": n, "price": chance.gauss(5, 2), "region": chance.choice("abcde")}

    for n in range(count):
        earlier = max(0, n - 5 * chance.choice([1, 1, 1, 2, 9]))
        message = chance.choice(
            [
                event(n),
                event(n),
                [event(n), event(-n)],
                event(earlier),
                {"id": earlier, "y": chance.randrange(2)},
                {"id": n + 5, "y": 1},
                [{"id": earlier, "y": chance.randrange(2)}, event(None) | {"y": 0}],
                event(earlier) | {"y": 1},
                [event(None) | {"y": chance.randrange(2)} for _ in range(chance.randint(1, 4))],
                b"junk",
            ]
        )
        is_label = isinstance(message, dict) and "price" not in message
        topic = driver.stream.get("label_topic", "s") if is_label else "s"
        leap = 10**12 * (n in (90, 150, 151) or n > 350)
        time = 300 * n + chance.randint(0, 900) + leap
        yield driver.record(message, key=f"k{n % 5}", time=time, topic=topic)


@pytest.mark.parametrize("cuts", ["polls", "restores", "small caches", "folders"])
@pytest.mark.parametrize("stream", STREAMS.values(), ids=STREAMS)
def test_outputs_depend_on_the_records_alone(stream, cuts, request, tmp_path):
    whole = Driver(stream)
    records = list(traffic(whole))
    expected = whole.poll(records)
    assert {"report", "prediction", "late_label", "orphan_label"} <= set(outcomes(expected))

    if cuts in ("small caches", "folders"):
        request.getfixturevalue("cramped")
    cut = Driver(stream, folder=tmp_path if cuts == "folders" else None)
    chance, outputs = random.Random(1), []
    while records:
        size = chance.choice([1, 2, 7, 30])
        outputs += cut.poll(records[:size])
        records = records[size:]
        if cuts == "small caches":
            cut.commit()
        elif cuts != "polls":
            cut.restart()
    assert outputs == expected


def test_a_record_that_the_stored_state_has_seen_is_skipped():
    driver = Driver(CLICKS)
    records = [driver.record({"price": n, "y": 1}) for n in range(3)]
    driver.poll(records[:2])
    driver.restart()
    assert [report["step"] for report in driver.poll(records)] == [3]
