from contextlib import closing

import numpy as np
import orjson
import pytest

from processor.topics.reader import TopicReader
from producers import Connection, DeliveryError, DriftlineError, Producer
from producers.messages import encode
from producers.transport import Admin
from tests.support.brokers import local_broker


@pytest.fixture
def connection(bootstrap_servers):
    return Connection(bootstrap_servers=bootstrap_servers)


def stored(connection, topic):
    with TopicReader(connection, [topic]) as reader:
        return [(record.key, orjson.loads(record.value)) for record in reader.read_to_end()]


def test_batches_events_and_keys_arrive(connection, unique_name):
    with Producer(unique_name, connection) as producer:
        producer.send({"X": np.arange(4.0).reshape(2, 2).T, "y": np.array([0, 1])})
        producer.send({"size": np.float32(1.5), "age": np.nan, "y": np.True_}, key="Zürich")
        producer.send([{"size": 1}, {"size": 2}])
    assert stored(connection, unique_name) == [
        (None, {"X": [[0, 2], [1, 3]], "y": [0, 1]}),
        ("Zürich".encode(), {"size": 1.5, "age": None, "y": True}),
        (None, [{"size": 1}, {"size": 2}]),
    ]


def test_unkeyed_messages_keep_their_order_on_many_partitions(connection, unique_name):
    with Producer(unique_name, connection, partitions=4) as producer:
        for number in range(200):
            producer.send({"n": number})
    assert [message["n"] for _, message in stored(connection, unique_name)] == list(range(200))


def test_a_message_that_the_broker_refuses_raises(connection, unique_name):
    with closing(Admin(connection)) as admin:
        admin.ensure_topic(unique_name, configs={"max.message.bytes": "1000"})
    with (
        pytest.raises(DeliveryError, match=f"{unique_name}.*MessageSizeTooLarge"),
        Producer(unique_name, connection) as producer,
    ):
        producer.send({"note": "x" * 2000})


def test_an_oversized_message_is_refused_at_once_and_the_rest_arrive(connection, unique_name):
    with Producer(unique_name, connection) as producer:
        producer.send({"n": 1})
        with pytest.raises(DeliveryError, match="fewer rows"):
            producer.send({"X": np.ones((100_000, 4))})
    assert stored(connection, unique_name) == [(None, {"n": 1})]


@pytest.mark.parametrize("value", [np.inf, np.array([[1, -np.inf]]), np.float32("inf"), object()])
def test_what_json_cannot_hold_is_refused_and_not_sent_as_a_gap(value):
    with pytest.raises(DriftlineError, match=r"infinite|cannot be written"):
        encode({"size": value})


@pytest.mark.kafka
def test_an_outage_raises_and_says_how_many_messages_are_in_doubt():
    with local_broker() as broker:
        producer = Producer("t", Connection(bootstrap_servers=broker.bootstrap_servers), timeout=4)
        producer.send({"x": 1})
        producer.flush()
        broker.stop(abruptly=True)
        producer.send({"x": 2})
        with pytest.raises(DeliveryError, match=r"1 message\(s\) were confirmed, and the next 1 "):
            producer.close()
