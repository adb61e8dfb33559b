"""A worker takes over the topics that each earlier format's own code left."""

import base64
import json

from kafka import KafkaProducer

from processor.settings import load_settings
from processor.topics.reader import TopicReader
from processor.topics.topology import prepare_topics
from processor.worker.worker import Worker
from producers.transport.connecting import connect
from tests.support.recordings import RECORDINGS, assert_same_outputs, every_format


@every_format
def test_a_worker_goes_on_from_a_released_state_topic(own_app, own_broker, folder):
    settings = load_settings(folder / "settings.toml", own_broker.bootstrap_servers)
    recording = RECORDINGS[folder]
    for stream in settings.streams.values():  # The recorded times would soon be past retention.
        own_app.admin.ensure_topic(stream.topic, stream.partitions, configs={"retention.ms": "-1"})
    topics = list(prepare_topics(own_app.admin, settings).partitions)
    with connect(settings.kafka, KafkaProducer) as producer:
        for name, stream in settings.streams.items():
            for partition, key, value in recording["state"][name]:
                stored = base64.b64decode(value)
                producer.send(settings.state_topic(name), stored, key.encode(), partition=partition)
            before, after = recording["traffic"][name]
            for time, key, message in [*before, *after]:
                value = json.dumps(message).encode()
                producer.send(stream.topic, value, key.encode(), timestamp_ms=time)
    try:
        Worker(settings).run(until_idle=True)
        outputs = [settings.metrics_topic, settings.predictions_topic, settings.dead_letters_topic]
        with TopicReader(settings.kafka, outputs) as reader:
            assert_same_outputs([json.loads(each.value) for each in reader.read_to_end()], folder)
    finally:
        with own_app.operator() as operator:  # Every recording has the same names.
            operator.delete_topics(topics)
            operator.delete_groups([settings.name])
