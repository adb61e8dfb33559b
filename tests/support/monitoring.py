"""One stream's engine and its topics in memory, for tests of what is shown of them."""

import numpy as np
import orjson

from processor.engine import Engine
from processor.local.demo.memory_topics import MemoryTopics
from processor.messages.schemas import Report
from processor.monitoring.stored.follower import Indexes
from processor.settings import parse_settings
from producers.messages import encode

START, DAY = 1_798_416_000_000, 86_400_000  # a Monday, in milliseconds

# The shape of the engine's own tests, whose compiled kernels it shares.
CARDS = {"task": "binary", "features": ["amount"], "entities": ["card", "merchant"]}
CARDS |= {"label_timeout": "30d"}


class Application:
    """The stream is named "s", and each `send` is one commit."""

    def __init__(self, stream):
        self.engine = Engine(parse_settings({"streams": {"s": stream}}), has_changelog=True)
        self.topics = MemoryTopics(bytes_per_topic=1 << 30)

    def send(self, *messages, key=None, time=START):
        values = (each if isinstance(each, bytes) else encode(each) for each in messages)
        records = [self.topics.append("s", key, value)._replace(timestamp=time) for value in values]
        for output in [*self.engine.process(records), *self.engine.changes()]:
            self.topics.append(output.topic, output.key, output.value)
        self.engine.commit()

    def records(self, topic):
        return self.topics.follow([f"driftline.{topic}"], None).poll(0)

    def outputs(self, topic):
        return [orjson.loads(record.value) for record in self.records(topic)]

    def indexes(self, is_compacted=False, first_report=0):
        """As a dashboard that starts now would have them."""
        indexes, states = Indexes(self.engine.streams["s"].blueprint), self.records("s.state")
        latest = {record.key: record for record in states}
        if indexes.labels:
            indexes.labels.prime({0: latest[b"progress"].value})
        for record in states:
            if not is_compacted or record is latest[record.key]:
                indexes.take_state(record)
        for record in self.records("metrics")[first_report:]:
            indexes.take_report(Report.model_validate_json(record.value))
        return indexes


def sales(means, days):
    """Each day's rows. A product's mean is a number, or a function of the day."""
    random = np.random.default_rng(0)
    for day in range(days):
        rates = {item: mean(day) if callable(mean) else mean for item, mean in means.items()}
        at = (START + day * DAY) // 1000
        yield [{"day": at, "item": n, "y": int(random.poisson(r))} for n, r in rates.items()]
