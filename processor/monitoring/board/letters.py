"""A stream's dead letters: all are counted, and the latest of each reason are kept in short."""

import base64
from bisect import insort
from collections import Counter, defaultdict
from itertools import chain
from typing import Any, final

from processor.messages.schemas import DeadLetter

KEPT = 200  # of each reason, so that a flood of one hides no other
_MAX_REASONS, _PREVIEW = 50, 300

Preview = dict[str, Any]


@final
class Letters:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._kept: dict[str, list[Preview]] = defaultdict(list)

    def add(self, letter: Preview) -> None:
        has_room = letter["reason"] in self.counts or len(self.counts) < _MAX_REASONS
        reason = letter["reason"] if has_room else "others"
        self.counts[reason] += 1
        insort(self._kept[reason], letter, key=_turn)
        del self._kept[reason][:-KEPT]

    def latest(self, reason: str | None = None) -> list[Preview]:
        """By the times of their messages, in whatever order the partitions were read."""
        lists = self._kept.values() if reason is None else [self._kept.get(reason, [])]
        return sorted(chain(*lists), key=_turn)[::-1]


def preview(letter: DeadLetter) -> Preview:
    """Its fields, with the start of each text, and of the `value` that it quotes."""
    fields = letter.model_dump(include={"type", "stream", "key", "timestamp", "source"})
    fields |= {"reason": letter.reason, "detail": letter.detail, "value": None}
    if letter.value_base64 is not None:
        start = base64.b64decode(letter.value_base64[: 8 * _PREVIEW])
        fields["value"] = start.decode(errors="replace")
    long = {n: text for n, text in fields.items() if isinstance(text, str) and text[_PREVIEW:]}
    return fields | {n: text[:_PREVIEW] + "…" for n, text in long.items()} | {"is_cut": bool(long)}


def in_full(letter: DeadLetter) -> str:
    """As plain text."""
    source = letter.source
    value = base64.b64decode(letter.value_base64 or "").decode(errors="backslashreplace")
    lines = [
        f"{letter.reason}: {letter.detail}",
        f"{source.topic}, partition {source.partition}, offset {source.offset}",
        *([] if letter.key is None else [f"key {letter.key}"]),
        *(["The value is cut. The whole of it is at that offset."] if letter.truncated else []),
    ]
    return "\n".join([*lines, "", value])


def _turn(letter: Preview) -> tuple[int, int]:
    return letter["timestamp"], letter["source"]["offset"]
