"""Send the reference streams to a broker, run the processor, and read back what it wrote."""

import secrets
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from processor.settings import Settings, parse_settings
from processor.topics.reader import TopicReader
from processor.topics.topology import topics_removed_after
from processor.worker.worker import Worker
from producers import Producer
from producers.synthetic import LinearStream, MoonsStream

Output = dict[str, Any]

LINEAR_STREAM = LinearStream(steps=50)
_BY_HAND = {"standardize": False, "robust": False}
_LINEAR = {
    "task": "regression",
    "features": 4,
    "intercept": False,
    **_BY_HAND,
    "q": 0.0,
    "noise_variance": 1.0,
    "prior_variance": 2.0,
}
_MOONS = {
    "task": "binary",
    "features": 2,
    "hidden": [32],
    "skip": False,
    **_BY_HAND,
    "prior_variance": 5.0,
}


@dataclass(frozen=True)
class Curves:
    """Prequential scores of one setting, as arrays of seed by message."""

    nll: np.ndarray  # Of a whole message, in nats.
    accuracy: np.ndarray


def linear_reports(bootstrap_servers: str) -> list[Output]:
    streams = {"linear": _LINEAR | {"topic": "linear"}}
    return _process(bootstrap_servers, streams, {"linear": LINEAR_STREAM})["linear"]


def moons_curves(
    bootstrap_servers: str, activation: str, qs: Sequence[float], seeds: int, steps: int
) -> dict[float, Curves]:
    """A seed sets both the data and the network's first weights."""
    streams = {
        f"q{q}-{seed}": _MOONS | {"q": q, "activation": activation, "seed": seed, "topic": seed}
        for q in qs
        for seed in range(seeds)
    }
    inputs = {str(seed): MoonsStream(steps=steps, seed=seed) for seed in range(seeds)}
    outputs = _process(bootstrap_servers, streams, inputs)
    return {q: _curves([outputs[f"q{q}-{seed}"] for seed in range(seeds)]) for q in qs}


def moons_surfaces(
    bootstrap_servers: str, qs: Sequence[float], frames: range, axis: np.ndarray
) -> dict[float, np.ndarray]:
    """The probability of class 1 on a square grid, just before each message in `frames`.

    The grid is sent as an unlabelled message, which gets predictions and teaches nothing.
    """
    grid = {"X": [[x, y] for y in axis for x in axis]}

    def messages() -> Iterator[Any]:
        for step, batch in enumerate(MoonsStream(steps=frames.stop)):
            yield from (grid, batch) if step in frames else (batch,)

    streams = {f"q{q}": _MOONS | {"q": q, "topic": "moons"} for q in qs}
    outputs = _process(bootstrap_servers, streams, {"moons": messages()}, predictions=True)
    return {
        q: np.array(
            [[row["probabilities"]["1"] for row in o["predictions"]] for o in outputs[f"q{q}"]]
        ).reshape(len(frames), len(axis), len(axis))
        for q in qs
    }


def _curves(runs: list[list[Output]]) -> Curves:
    return Curves(
        nll=np.array([[r["metrics"]["batch"]["nll"] * r["rows"] for r in run] for run in runs]),
        accuracy=np.array([[r["metrics"]["batch"]["accuracy"] for r in run] for run in runs]),
    )


def _process(
    bootstrap_servers: str,
    streams: dict[str, Any],
    inputs: dict[str, Iterable[Any]],
    predictions: bool = False,
) -> dict[str, list[Output]]:
    name = f"reference-{secrets.token_hex(4)}"
    streams = {s: table | {"topic": f"{name}.in.{table['topic']}"} for s, table in streams.items()}
    kafka = {"bootstrap_servers": bootstrap_servers}
    settings = parse_settings({"name": name, "kafka": kafka, "streams": streams})
    with topics_removed_after(settings):
        for topic, messages in inputs.items():
            with Producer(f"{name}.in.{topic}", settings.kafka) as producer:
                for message in messages:
                    producer.send(message)
        Worker(settings).run(until_idle=True)
        return _read(
            settings, settings.predictions_topic if predictions else settings.metrics_topic
        )


def _read(settings: Settings, topic: str) -> dict[str, list[Output]]:
    outputs = defaultdict(list)
    with TopicReader(settings.kafka, [settings.dead_letters_topic, topic]) as reader:
        for record in reader.read_to_end():
            output = orjson.loads(record.value)
            if output["type"] == "dead_letter":
                raise RuntimeError(f"{output['stream']} refused a message: {output['detail']}")
            outputs[output["stream"]].append(output)
    return outputs
