"""The time by which things time out.

It comes from the records, and the wall clock plays no part, so whatever times out does so at the
same record however fast the input is read. A clock shows the latest time that it has been told,
with two exceptions that bound what a wrong timestamp can do:

- One record that is more than `max_clock_jump` ahead moves nothing. If the next is too, the stream
  has really been silent that long, and all that waited before the gap is overdue.
- If, soon after such a jump, most records turn out to lie far behind, the clock follows them.

In both cases it goes on from its last reading, at another distance from the records' times. So
readings never run backwards, and what was stamped while a jump was in doubt is young afterwards.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar, final

Item = TypeVar("Item", bound=Hashable)

BORNE_OUT = 1000  # records, after which a clock never goes back


@final
@dataclass(slots=True)
class Clock:
    """All in milliseconds."""

    now: int = 0
    skew: int | None = None  # from a record's time to a reading; None until it is told a time
    gap: int = -1  # what was stamped up to this reading is from before a long silence
    doubted: int | None = None  # the last record's time, if that was too far ahead
    support: int = 0  # records since the last jump that agree with it, less those far behind
    last_weighed: Sequence[int] = ()

    def tick(self, time: int, offset: int, longest_jump: float) -> None:
        """A record that is offered again counts once."""
        if self.skew is None:
            self.skew = self.now - time
        ahead = time + self.skew - self.now
        if ahead <= longest_jump and self.support >= BORNE_OUT and self.doubted is None:
            if ahead > 0:
                self.now += ahead
        elif self.last_weighed != [time, offset]:
            self.last_weighed = [time, offset]
            self._weigh(time, ahead, longest_jump)

    def age(self, since: int) -> float:
        return self.now - since if since > self.gap else float("inf")

    def _weigh(self, time: int, ahead: int, longest_jump: float) -> None:
        doubted, self.doubted = self.doubted, None
        if ahead > longest_jump and doubted is None:
            self.doubted, self.now = time, self.now + 1
        elif ahead > longest_jump and doubted is not None:
            self.gap, self.support = self.now - 1, 1
            self.skew = self.now - min(time, doubted)
            self._weigh(time, time + self.skew - self.now, longest_jump)
        elif ahead >= -longest_jump:
            self.now, self.support = self.now + max(ahead, 0), self.support + 1
        elif self.support < BORNE_OUT:
            self.support -= 1
            if self.support < 0:
                self.skew, self.support = self.now - time, 0


@final
class Timeline(Generic[Item]):
    """Things that time out, each by the clock of the source that brought it.

    A clock never runs backwards, so each source's items are in the order they will be due.
    """

    def __init__(self) -> None:
        self._since: dict[int, OrderedDict[Item, int]] = defaultdict(OrderedDict)

    def add(self, item: Item, source: int, now: int) -> None:
        self._since[source][item] = now

    def since(self, item: Item, source: int) -> int:
        return self._since[source][item]

    def remove(self, item: Item, source: int) -> None:
        del self._since[source][item]

    def older_than(self, age: float, source: int, clock: Clock) -> Iterator[Item]:
        """The caller removes each item before it asks for the next."""
        since = self._since[source]
        while since and clock.age(since[item := next(iter(since))]) > age:
            yield item
