"""The pass-through on librdkafka, whose client is in C: the limit for any worker in Python.

Arguments: SERVERS GROUP INPUT OUTPUT BYTES.
"""

import sys
import time

from confluent_kafka import Consumer, Producer

COMMIT_INTERVAL = 0.1


def main(servers: str, group: str, source: str, target: str, size: str) -> None:
    shared = {"bootstrap.servers": servers, "log_level": 3}
    reading = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    # By default it waits a second whenever its queue of fetched records has been full.
    consumer = Consumer(shared | reading | {"fetch.queue.backoff.ms": 10})
    consumer.subscribe([source])
    producer = Producer(shared | {"transactional.id": group, "queue.buffering.max.messages": 0})
    producer.init_transactions()
    value = b"x" * int(size)
    while True:
        began, has_records = time.monotonic(), False
        producer.begin_transaction()
        while not has_records or time.monotonic() - began < COMMIT_INTERVAL:
            for record in consumer.consume(2000, COMMIT_INTERVAL):
                producer.produce(target, value, record.key(), partition=0)
                has_records = True
        offsets = consumer.position(consumer.assignment())
        producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
