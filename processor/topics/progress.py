"""How long work says how far it has come."""

from collections.abc import Callable, Iterable, Iterator

from producers.records import Offsets, Record

Show = Callable[[str, int, int], None]
"""Takes what is being done, how much of it is, and how much there is."""


def metered(records: Iterable[Record], ends: Offsets, what: str, show: Show) -> Iterator[Record]:
    places, total = {}, sum(ends.values())
    for count, record in enumerate(records):
        places[record.topic, record.partition] = record.offset
        if count % 100 == 0:
            show(what, sum(places.values()), total)
        yield record
