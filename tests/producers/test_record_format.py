"""Records are read and written just as kafka-python reads and writes them."""

import random

import pytest
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatchBuilder

from producers.records import Output, Record, TopicPartition
from producers.transport import record_format

PLACE, TIME = TopicPartition("topic", 3), 1_750_000_000_000


def outputs(count):
    chance = random.Random(0)

    def some_bytes():
        return chance.choice([None, *map(chance.randbytes, (0, 1, 63, 64, 8191, 8192))])

    return [
        Output(*PLACE, some_bytes(), some_bytes(), [("é" * n, some_bytes()) for n in range(at % 3)])
        for at in range(count)
    ]


def by_the_client(sent, times):
    builder = DefaultRecordBatchBuilder(2, 0, False, -1, -1, -1, 2**30)
    for offset, (each, time) in enumerate(zip(sent, times, strict=True)):
        builder.append(offset, time, each.key, each.value, each.headers)
    return bytes(builder.build()[builder.header_size_in_bytes() :])


@pytest.mark.parametrize("has_own_times", [True, False])
def test_what_the_client_writes_is_read(has_own_times):
    sent, times = outputs(200), [TIME + (-7) ** (n % 14) - 1 for n in range(200)]
    found = record_format.read(by_the_client(sent, times), 200, PLACE, 50, TIME, has_own_times)
    assert list(found) == [
        Record(*PLACE, 50 + n, times[n] if has_own_times else TIME, key, value, headers or ())
        for n, (_, _, key, value, headers) in enumerate(sent)
    ]


def test_the_bytes_are_the_clients_and_stop_where_the_room_ends():
    first, *sent = outputs(200)
    whole = by_the_client([first, *sent], [TIME] + [TIME + 70] * 199)
    expected = whole.removeprefix(by_the_client([first], [TIME]))
    assert record_format.write(iter(sent), 1, 70, len(expected)) == (expected, 199, None)
    data, count, left_over = record_format.write(iter(sent), 1, 70, len(expected) - 1)
    assert (expected.startswith(data), count, left_over) == (True, 198, sent[-1])


@pytest.mark.parametrize("damage", [lambda data: data + b"\0", lambda data: b"\2" + data[1:]])
def test_a_wrong_length_is_refused(damage):
    data = damage(by_the_client([Output(*PLACE, b"key", b"value")], [TIME]))
    with pytest.raises(CorruptRecordError):
        list(record_format.read(data, 1, PLACE, 0, TIME, True))
