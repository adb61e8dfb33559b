"""Send readings to the stream of sensors.toml with Driftline's own client."""

import numpy as np

from driftline import Producer

random = np.random.default_rng(0)

# The broker is localhost:9092, unless DRIFTLINE_KAFKA__BOOTSTRAP_SERVERS names another.
# Leaving the block waits for Kafka, and raises DeliveryError if a message did not arrive.
with Producer("sensors") as producer:
    for sensor, watts_per_load in {"pump": 40.0, "fan": 15.0}.items():
        for _ in range(20):
            rows = random.uniform([10, 0], [30, 1], size=(10, 2))
            power = rows @ [0.5, watts_per_load] + random.normal(size=10)
            producer.send({"X": rows, "y": power}, key=sensor)

    # A named event. This one has no label, so it gets a prediction.
    producer.send({"id": "reading-1", "temperature": 20, "load": 0.5}, key="pump")
