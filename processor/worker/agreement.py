"""The settings on which all workers of a group must agree.

Two that gave one stream different topics would both own partition 0 of its state, and two that gave
it different shapes would store models that neither can take over. So each member tells the group
what its streams are, and compares after every rebalance. Of two that differ the newcomer stops,
before it has read or written anything.
"""

import time
import zlib
from collections.abc import Iterable
from typing import Any, final

import orjson

from processor.settings import Settings
from processor.store.entries import FORMAT
from producers.errors import DriftlineError
from producers.transport import GroupMember

_LONGEST_VALUE = 120


@final
class Agreement:
    """One worker's side of it. `facts` go to the group with each join."""

    def __init__(self, settings: Settings) -> None:
        streams = {
            name: {"topic": stream.topic, "label_topic": stream.label_topic, **stream.shape()}
            for name, stream in settings.streams.items()
        }
        self.facts: dict[str, Any] = {
            "streams": {
                name: {k: _brief(v) for k, v in keys.items()} for name, keys in streams.items()
            },
            "format": FORMAT,
            "is_new": True,
            "started": time.time(),
        }

    def require(self, own_id: str, members: Iterable[GroupMember]) -> None:
        for member in members:
            if _juniority(member.claim, member.member_id) < _juniority(self.facts, own_id):
                self._compare(member)
        self.facts["is_new"] = False

    def _compare(self, member: GroupMember) -> None:
        theirs = member.claim.get("streams", {})
        for name, keys in self.facts["streams"].items():
            for key, value in keys.items():
                if (other := theirs.get(name, {}).get(key, value)) != value:
                    raise DriftlineError(
                        f"the running worker {member.client_id!r} has streams.{name}.{key} = "
                        f"{other}, and this one {value}. Nothing was changed. Stop the other "
                        "workers first, or give this application another `name`"
                    )


def _juniority(claim: dict[str, Any], member_id: str) -> tuple[bool, float, str]:
    return claim.get("is_new", False), claim.get("started", 0), member_id


def _brief(value: Any) -> str:
    if value is None:
        return "nothing"
    text = orjson.dumps(value, option=orjson.OPT_SORT_KEYS).decode()
    is_short = len(text) <= _LONGEST_VALUE
    return text if is_short else f"{text[:_LONGEST_VALUE]}… (#{zlib.crc32(text.encode()):08x})"
