"""The faults, and an application's way through them."""

import os
import random
import shutil
import signal
import sys
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import TimeoutExpired
from typing import Any, NamedTuple, Self

import orjson
import psutil
import tomli_w
from kafka.errors import KafkaError

from benchmarks.fleet import Fleet, WorkerProcess
from benchmarks.kills.checker import Verdict, judge
from benchmarks.kills.site import Site
from benchmarks.kills.traffic import STREAMS, Feeder, Stopwatch
from processor.http.server import LOOPBACK
from processor.local.broker import LocalBroker
from processor.local.cluster import lasting_ports
from processor.settings import Settings, load_settings
from processor.topics.reader import TopicReader
from producers.errors import DriftlineError

VICTIM = (sys.executable, "-m", "benchmarks.kills.victim")
SESSION_TIMEOUT = 3.0
LONGEST_FAULT = 7.0  # Some are over before a worker's or a broker's session is, and some are not.
_ROLES = ("leader", "coordinator", "controller")
# How often each is drawn. To start a process costs many times what the others do.
FAULTS = {
    "kill worker": 2,
    "stop worker": 2,
    "halt worker": 3,  # between Kafka's commit and its stores'
    **{f"{harm} folder": 1.5 for harm in ("delete", "outdate", "truncate", "swap")},
    "freeze worker": 20,
    **{f"kill {role}": 2 for role in _ROLES},
    **{f"freeze {role}": 6 for role in _ROLES},
    "restart brokers": 0.5,
    "cut link": 15,
    "silence link": 15,
    "slow link": 15,
}


@dataclass(frozen=True)
class Ordeal:
    faults: Sequence[str]
    workers: int = 3
    seed: int = 0
    measure_every: int = 0
    streams: Sequence[str] = tuple(STREAMS)

    @classmethod
    def drawn(cls, count: int, seed: int, **rest: Any) -> Self:
        faults = random.Random(seed).choices(list(FAULTS), list(FAULTS.values()), k=count)
        return cls(faults, seed=seed, **rest)


def run(
    ordeal: Ordeal, site: Site, folder: Path, command: Sequence[str] = VICTIM
) -> tuple[Verdict, dict[str, list[float]]]:
    """The verdict, and the seconds from faults' ends to recovery. `command` starts the victims."""
    calm = _write_settings(folder, "calm", site.direct.bootstrap_servers, ordeal)
    rough = _write_settings(folder, "rough", site.linked, ordeal)
    feeder = Feeder(site.direct, folder.name, ordeal.seed)
    foreign = _folder_of_another_cluster(folder, ordeal) if "swap folder" in ordeal.faults else None
    with Fleet(rough, command) as fleet:
        tormentor = _Tormentor(ordeal, site, fleet, load_settings(rough), foreign)
        recoveries = tormentor.run(feeder)
        for worker in list(fleet.workers):
            fleet.stop(worker)
        feeder.finish()  # Its leap in time could overtake the last labels at a running worker.
        fleet.start("--until-idle").finish()
    with Fleet(calm) as fleet:
        fleet.start("--until-idle").finish()
    inputs = {
        name: {(r.topic, r.partition, r.offset): value for r, value in _read(site, stream.topics)}
        for name, stream in load_settings(calm).streams.items()
    }
    verdict = judge(inputs, _outputs(site, calm), _outputs(site, rough), tormentor.exits)
    return verdict, recoveries


def _folder_of_another_cluster(folder: Path, ordeal: Ordeal) -> Path:
    """Of an application with the same names and settings, which has learned other messages."""
    (elsewhere := folder / "elsewhere" / folder.name).mkdir(parents=True)
    with LocalBroker() as broker:
        config = _write_settings(elsewhere, "rough", broker.bootstrap_servers, ordeal)
        feeder = Feeder(load_settings(config).kafka, folder.name, ordeal.seed + 1)
        feeder.start()
        time.sleep(5)
        feeder.finish()
        with Fleet(config) as fleet:
            fleet.start("--until-idle").finish()
    return fleet.state_dir


class _Seat(NamedTuple):
    """What a worker's successor takes over."""

    port: int
    name: list[str]
    folder: Path


class _Tormentor:
    def __init__(
        self, ordeal: Ordeal, site: Site, fleet: Fleet, settings: Settings, foreign: Path | None
    ) -> None:
        self._ordeal, self._site, self._fleet, self._settings = ordeal, site, fleet, settings
        self._rng, self._foreign = random.Random(ordeal.seed), foreign
        self._seats: dict[WorkerProcess, _Seat] = {}
        self.exits = 0

    def run(self, feeder: Feeder) -> dict[str, list[float]]:
        ordeal, recoveries = self._ordeal, defaultdict(list)
        for number in range(ordeal.workers):  # Every second one has a name.
            name = [f"--worker-name=w{number}"] if number % 2 == 0 else []
            self._start_worker(_Seat(0, name, self._fleet.state_dir / str(number)))
        _wait_until(self._are_ready)
        stopwatch = Stopwatch(self._site.direct, self._settings.metrics_topic, feeder)
        feeder.start()
        if ordeal.measure_every:
            stopwatch.start()
            time.sleep(60)  # A latency that still includes the start would be easy to get back to.
            usual = _wait_until(stopwatch.usual)
            print(f"The usual latency is {usual:.2f} s.", file=sys.stderr)
        for number, fault in enumerate(ordeal.faults, 1):
            is_measured = ordeal.measure_every and number % ordeal.measure_every == 0
            time.sleep(self._rng.uniform(0, 1))
            self._strike(*fault.split())
            self._replace_ended_workers()
            if number % 100 == 0:
                print(f"{number:5} faults so far", file=sys.stderr)
            if is_measured:
                recoveries[fault].append(seconds := self._recovery(stopwatch, usual))
                print(f"{number:5} {fault}: back in {seconds:.1f} s", file=sys.stderr)
        stopwatch.ending.set()
        _wait_until(self._are_ready)
        return recoveries

    def _strike(self, verb: str, victim: str) -> None:
        """Returns at the fault's end: when what it took away is running again."""
        rng, site = self._rng, self._site
        seconds = LONGEST_FAULT * rng.random() ** 2
        if victim == "link":
            link = rng.choice(site.links)
            link.delay, link.is_silent = (
                rng.uniform(0.05, 0.5) * (verb == "slow"),
                verb == "silence",
            )
            if verb == "cut":
                link.cut()
            time.sleep(seconds)
            link.mend()
        elif victim in ("worker", "folder"):
            self._strike_worker(verb, rng.choice(self._fleet.workers), seconds)
        elif victim == "brokers":
            for node in site.nodes:
                self._restart(node, abruptly=False)
        else:
            name = self._settings.name
            names = {"leader": self._settings.state_topic(rng.choice(self._ordeal.streams))}
            names["coordinator"] = rng.choice([name, f"{name}:w0"])
            node = _wait_until(lambda: site.holder_of(victim, names.get(victim, "")))
            if verb == "kill":
                self._restart(node, abruptly=True)
            else:
                (java,) = psutil.Process(node.pid).children()
                _freeze(java, seconds)

    def _strike_worker(self, verb: str, worker: WorkerProcess, seconds: float) -> None:
        if verb == "freeze":
            _freeze(worker, seconds)
            return
        worker.wait_for(lambda: "Working on" in worker.log or (verb == "kill" and seconds < 1))
        if verb == "halt":
            worker.send_signal(signal.SIGUSR1)
            with suppress(TimeoutExpired):  # One that has no partition commits nothing.
                worker.wait(10)
        (self._fleet.stop if verb == "stop" else self._fleet.kill)(worker)
        self._harm(verb, (seat := self._seats.pop(worker)).folder)
        self._start_worker(seat)

    def _harm(self, verb: str, folder: Path) -> None:
        """An outdated folder is as one of its worker's earlier ends left it."""
        earlier = folder.with_suffix(".earlier")
        folder.mkdir(parents=True, exist_ok=True)
        if not earlier.exists() or (verb != "outdate" and self._rng.random() < 0.3):
            shutil.rmtree(earlier, ignore_errors=True)
            shutil.copytree(folder, earlier)
        if verb == "truncate":
            for file in folder.glob("*/*/*/*"):
                if self._rng.random() < 0.2:
                    os.truncate(file, int(file.stat().st_size * self._rng.random()))
        elif verb in ("delete", "outdate", "swap"):
            shutil.rmtree(folder)
            if replacement := {"outdate": earlier, "swap": self._foreign}.get(verb):
                shutil.copytree(replacement, folder)

    def _restart(self, node: LocalBroker, abruptly: bool) -> None:
        # To take a second copy away is more than the cluster is built for.
        _wait_until(self._site.is_in_sync)
        node.stop(abruptly=abruptly)
        node.start()

    def _start_worker(self, seat: _Seat) -> None:
        (port,) = lasting_ports(1)
        worker = self._fleet.start(f"--http-port={port}", *seat.name, state_dir=seat.folder)
        self._seats[worker] = seat._replace(port=port)

    def _replace_ended_workers(self) -> None:
        """That fails the run, whose outputs are still worth judging."""
        for worker in [each for each in self._fleet.workers if each.poll() is not None]:
            print(f"A worker has ended by itself:\n{worker.log[-2000:]}", file=sys.stderr)
            self.exits += 1
            self._fleet.workers.remove(worker)
            self._start_worker(self._seats.pop(worker))

    def _are_ready(self) -> bool:
        self._replace_ended_workers()
        web = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        for port, *_ in self._seats.values():
            web.open(f"http://{LOOPBACK}:{port}/readyz", timeout=5).close()
        return True

    def _recovery(self, stopwatch: Stopwatch, usual: float) -> float:
        """Until all are ready, and two seconds' messages have been answered as promptly as ever."""
        ended = time.monotonic()

        def is_back() -> bool:
            start = time.monotonic() - 2 - 4 * usual
            return (
                start > ended
                and stopwatch.latency(start, start + 2) <= 2 * usual
                and self._are_ready()
            )

        _wait_until(is_back)
        return time.monotonic() - ended


def _freeze(process: Any, seconds: float) -> None:
    process.send_signal(signal.SIGSTOP)
    time.sleep(seconds)
    process.send_signal(signal.SIGCONT)


def _wait_until(condition: Callable[[], Any], seconds: float = 300) -> Any:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(OSError, KafkaError, DriftlineError):
            if result := condition():
                return result
        time.sleep(0.25)
    raise TimeoutError(f"{condition.__name__} is still not so after {seconds} s")


def _write_settings(folder: Path, role: str, servers: str, ordeal: Ordeal) -> Path:
    def with_prefix(keys: dict[str, Any]) -> dict[str, Any]:
        return keys | {
            k: f"{folder.name}-{keys[k]}" for k in keys.keys() & {"topic", "label_topic"}
        }

    table = {
        "name": f"{folder.name}-{role}",
        "session_timeout": SESSION_TIMEOUT,
        "kafka": {"bootstrap_servers": servers},
        "streams": {name: with_prefix(STREAMS[name]) for name in ordeal.streams},
    }
    path = folder / f"{role}.toml"
    path.write_text(tomli_w.dumps(table))
    return path


def _read(site: Site, topics: Sequence[str]) -> list[tuple[Any, Any]]:
    with TopicReader(site.direct, topics) as reader:
        return [(record, orjson.loads(record.value)) for record in reader.read_to_end()]


def _outputs(site: Site, config: Path) -> list[Any]:
    settings = load_settings(config)
    topics = [settings.metrics_topic, settings.predictions_topic, settings.dead_letters_topic]
    return [value for _, value in _read(site, topics)]
