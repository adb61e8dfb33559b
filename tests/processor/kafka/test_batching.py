from contextlib import closing

import pytest
from kafka.partitioner import murmur2

from processor.engine import Output
from producers.errors import TransportError


def test_records_of_any_size_arrive_whole_in_order_where_java_would_put_them(app):
    app.admin.ensure_topic(app.topic, 3)
    sizes = [1_000_000 if n % 500 == 0 else n for n in range(2000)]
    outputs = [
        Output(app.topic, None, b"%d" % (n % 7), b"x" * size if n % 9 else None, [("n", b"%d" % n)])
        for n, size in enumerate(sizes)
    ]
    with closing(app.writer()) as writer:
        assert set(writer.write(outputs, {app.topic: 3}).values()) == {0}
        writer.commit()
    found = sorted(app.records(app.topic), key=lambda record: record.partition)
    placed = [each._replace(partition=(murmur2(each.key) & 0x7FFFFFFF) % 3) for each in outputs]
    assert [Output(r.topic, r.partition, r.key, r.value, r.headers) for r in found] == sorted(
        placed, key=lambda output: output.partition
    )


def test_a_batch_that_is_too_large_does_not_pass_for_written(app):
    app.admin.ensure_topic(app.topic, configs={"max.message.bytes": "1000"})
    with (
        closing(app.writer()) as writer,
        pytest.raises(TransportError, match="MessageSizeTooLarge"),
    ):
        writer.write([Output(app.topic, 0, b"key", b"x" * 400)] * 4)
    assert app.records(app.topic) == []
