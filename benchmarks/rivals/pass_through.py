"""The least that an exactly-once kafka-python worker can do: a record out for each record in.

Arguments: SERVERS GROUP INPUT OUTPUT BYTES. Its clients are tuned as Driftline's are.
"""

import gc
import sys
import time

from kafka import KafkaConsumer, KafkaProducer, OffsetAndMetadata

COMMIT_INTERVAL = 0.1


def main(servers: str, group: str, source: str, target: str, size: str) -> None:
    shared = {"bootstrap_servers": servers, "retry_backoff_ms": 10, "metrics_enabled": False}
    consumer = KafkaConsumer(
        source,
        group_id=group,
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        max_poll_records=16_000,
        max_partition_fetch_bytes=8 << 20,
        **shared,
    )
    producer = KafkaProducer(transactional_id=group, batch_size=1_000_000, linger_ms=1000, **shared)
    producer.init_transactions()
    gc.freeze()
    gc.set_threshold(250_000, 10, 10)
    value = b"x" * int(size)
    while True:
        began, offsets = time.monotonic(), {}
        producer.begin_transaction()
        while not offsets or time.monotonic() - began < COMMIT_INTERVAL:
            for partition, records in consumer.poll(timeout_ms=1000).items():
                for record in records:
                    producer.send(target, value, record.key, partition=0)
                offsets[partition] = OffsetAndMetadata(records[-1].offset + 1, "", -1)
        producer.flush()
        producer.send_offsets_to_transaction(offsets, consumer.group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main(*sys.argv[1:])
