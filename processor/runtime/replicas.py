"""What a server needs for each stream, kept going by threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import NamedTuple, Protocol

from processor.engine.replica import Replica
from processor.runtime.courier import Courier
from processor.runtime.follower import Follower
from processor.settings import Settings

_SECONDS_TO_STOP = 3


class Freshness(Protocol):
    @property
    def staleness(self) -> float:
        """In seconds. Infinite until it has caught up once."""

    @property
    def trouble(self) -> str | None: ...


class AlwaysCurrent:
    """The freshness of a replica that is fed by the engine itself."""

    staleness, trouble = 0.0, None


class Desk(NamedTuple):
    """Where the requests for one stream go."""

    replica: Replica
    freshness: Freshness
    courier: Courier | None = None  # where events wait for labels


@contextmanager
def following(settings: Settings) -> Iterator[tuple[dict[str, Desk], Future[None]]]:
    """Each stream's desk, and a future that fails if one of them cannot go on."""
    desks, stopping, failure = {}, threading.Event(), Future[None]()
    jobs: list[Callable[[threading.Event], None]] = []
    for name, stream in settings.streams.items():
        replica = Replica(settings, name)
        follower = Follower(settings, name, replica)
        courier = Courier(settings, name, follower) if stream.label_timeout else None
        desks[name] = Desk(replica, follower, courier)
        jobs += [follower.run, courier.run] if courier else [follower.run]

    def run(job: Callable[[threading.Event], None]) -> None:
        try:
            job(stopping)
        except Exception as error:
            if not failure.done():
                failure.set_exception(error)

    # Daemons, since a broker that does not answer must not hold up the end.
    threads = [threading.Thread(target=run, args=(job,), daemon=True) for job in jobs]
    for thread in threads:
        thread.start()
    try:
        yield desks, failure
    finally:
        stopping.set()
        for thread in threads:
            thread.join(_SECONDS_TO_STOP / len(threads))
