"""Where a shard goes on reading after a restore.

The offset stored with the models decides, since the group's can expire, and one group offset serves
all streams of a topic. The group's counts where an operator has set it, or the models are gone.
"""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, final

from kafka.structs import OffsetAndMetadata

log = logging.getLogger(__name__)

_SIGNATURE = "driftline"
_MAX_NOTE = 4000  # Brokers accept 4,096 bytes.


def signed(offset: int, streams: Iterable[str]) -> Any:
    """A group offset whose note says that a worker committed it, and for which streams."""
    return OffsetAndMetadata(offset, " ".join([_SIGNATURE, *sorted(streams)])[:_MAX_NOTE], -1)


@final
@dataclass(frozen=True)
class Bookmarks:
    """All that is known of one stream's place in one partition."""

    stream: str
    partition: Any
    stored: int | None
    committed: Any | None
    first: int
    end: int

    def resume_offset(self, start: str) -> int:
        wanted = self._wanted()
        if wanted is None:
            return self.end if start == "latest" else self.first
        if wanted < self.first:
            self._warn(f"offsets {wanted} to {self.first - 1} were deleted before they were read")
            return self.first
        if wanted > self.end:
            return self._after_shrinking(wanted)
        return wanted

    @property
    def lost(self) -> int:
        """How many offsets aged out unread."""
        wanted = self._wanted(quietly=True)
        return 0 if wanted is None else max(0, self.first - wanted)

    @property
    def _note(self) -> list[str]:
        return (self.committed.metadata or "").split() if self.committed else []

    def _wanted(self, quietly: bool = False) -> int | None:
        if self.committed is None:
            return self.stored
        offset = self.committed.offset
        wanted, warning = self.stored, None
        if self._note[:1] == [_SIGNATURE]:
            if self.stored is None and self.stream in self._note[1:]:
                wanted, warning = offset, f"no offset is stored, so going on from {offset}"
        elif self.stored is None or self.stored > self.end:
            wanted = offset
        elif offset > self.stored:
            wanted, warning = offset, f"the group's offset was moved from {self.stored} to {offset}"
        elif offset < self.stored:
            warning = f"the group's offset was moved back to {offset}, but no row is learned twice"
        if warning and not quietly:
            self._warn(warning)
        return wanted

    def _after_shrinking(self, wanted: int) -> int:
        # Deleting a topic deletes the group's offsets too, which a truncation does not.
        if self.committed is None:
            self._warn(f"offset {wanted} is past its end, so reading it as a new topic")
            return self.first
        self._warn(f"offset {wanted} is past its end, so going on from {self.end}")
        return self.end

    def _warn(self, what: str) -> None:
        log.warning("Stream %r, topic %r, partition %d: %s.", self.stream, *self.partition, what)
