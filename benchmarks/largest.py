"""What the largest legal messages cost on the largest models, each in a process of its own.

python -m benchmarks.largest [CASE]... [--most-seconds 900] [--most-gigabytes 7]

A case goes through the engine from JSON to JSON, with nothing compiled beforehand. It sends as many
rows as the limits allow, with gaps where there is more than one feature: as a labelled message, as
events to answer, and as their late labels. Then it lets as many events time out at once.
"""

from processor import compute

compute.configure()

import itertools
import multiprocessing
import re
import resource
import time
from collections import Counter
from typing import Annotated, Any

import jax
import numpy as np
import orjson
import psutil
import typer

from processor.engine import Engine, Record
from processor.learning.blueprint import Blueprint
from processor.refusals import MAX_MESSAGE_BYTES
from processor.settings import parse_settings


def _classes(count: int, **others: Any) -> dict[str, Any]:
    return {"task": "multiclass", "classes": list(range(count)), **others}


CASES: dict[str, dict[str, Any]] = {
    "1000-classes": _classes(1000, features=1),
    "1000-classes-wide": _classes(1000, features=499),
    "1000-classes-network": _classes(1000, features=2, hidden=[16]),
    "128-classes": _classes(128, features=7),
    "32-classes-wide": _classes(32, features=15_000),
    "dense-500-classes": _classes(500, features=1),
    "dense-count": {"task": "count", "features": 999},
    "wide": {"task": "regression", "features": 400_000},
    "categories": {"task": "count", "features": ["x0"], "categorical": {"x1": 300_000}},
    "network": {"task": "binary", "features": 1000, "hidden": [980], "q": 0.01},
    "rank-1000": {"task": "regression", "features": 4000, "rank": 1000},
    "auto": {"task": "count", "features": 9, "text": "text", "series": "x0", "time": "time"},
    "auto-1000-classes": _classes(1000, features=9, model="auto"),
    "auto-wide": {"task": "regression", "features": 100_000, "model": "auto"},
}
_LATE_LABELS = {"label_timeout": 1, "default_label": 0}


def _events(blueprint: Blueprint, count: int) -> list[dict[str, Any]]:
    """With as many of their features as fit in a message."""
    random, fields = np.random.default_rng(0), blueprint.settings.fields
    present = max(1, min(len(fields) - 1, MAX_MESSAGE_BYTES // count // 32))
    events = []
    for number in range(count):
        names = [fields[(number * present + at) % len(fields)] for at in range(present)]
        event: dict[str, Any] = dict(
            zip(names, random.integers(1000, size=present).tolist(), strict=True)
        )
        if "text" in event:
            event["text"] = " ".join(f"w{word}" for word in random.integers(10**5, size=48))
        if "time" in event:
            event["time"] += 1_700_000_000
        events.append(event | {"id": number})
    return events


def _run(name: str) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    settings = parse_settings({"streams": {"s": CASES[name] | _LATE_LABELS}})
    engine, blueprint = Engine(settings, has_changelog=True), Blueprint(settings.streams["s"])
    offsets, classes = itertools.count(), len(blueprint.parts.task.classes) or 20
    parameters, megabytes = blueprint.program.estimator.parameters, blueprint.model_bytes / 1e6
    print(f"{name}: {parameters:,} parameters, {megabytes:.0f} MB")

    def turn(what: str, message: list[Any], millis: int = 0) -> dict[str, Any]:
        """Gives the last output, if the turn came to any."""
        record = Record("s", 0, next(offsets), millis, None, orjson.dumps(message))
        began = time.process_time()
        outputs = [orjson.loads(each.value or b"") for each in engine.process_some([record])[0]]
        engine.changes()
        engine.commit()
        kinds = Counter(output.get("reason", output["type"]) for output in outputs)
        gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        cost = f"{time.process_time() - began:.1f} s, {gigabytes:.2f} GB"
        print(f"  {what}, {len(message):,} rows: {cost}, {dict(kinds)}", flush=True)
        return outputs[-1] if outputs else {}

    events = _events(blueprint, blueprint.max_rows)
    turn("labelled", [event | {"y": event["id"] % classes, "id": None} for event in events])
    # The answers must fit in a record, and a refusal says how many would.
    while room := re.search(r"at most ([\d,]+)", turn("unlabelled", events).get("detail", "")):
        events = events[: int(room[1].replace(",", ""))]
    turn("late labels", [{"id": event["id"], "y": event["id"] % classes} for event in events])
    fewer = events[len(events) // 10 :]  # since new ids make the answers longer
    turn("unlabelled again", [event | {"id": -1 - event["id"]} for event in fewer])
    turn("the first turn of their timeouts", [], millis=2000)


def main(
    cases: Annotated[list[str] | None, typer.Argument()] = None,
    most_seconds: float = 900,
    most_gigabytes: float = 7,
) -> None:
    """Times are CPU seconds, with any compiling. Memory is the process's peak so far."""
    for name in cases or CASES:
        child = multiprocessing.get_context("spawn").Process(target=_run, args=(name,), daemon=True)
        child.start()
        process = psutil.Process(child.pid)
        while child.is_alive():
            seconds, gigabytes = sum(process.cpu_times()[:2]), process.memory_info().rss / 1e9
            if seconds > most_seconds or gigabytes > most_gigabytes:
                print(f"{name}: stopped after {seconds:.0f} s, at {gigabytes:.2f} GB", flush=True)
                child.kill()
                child.join()
            child.join(0.05)


if __name__ == "__main__":
    typer.run(main)
