"""Checkpoints: a store's entries as they were at some earlier moments, without copying them.

The time from one checkpoint to the next is an *epoch*, and has that checkpoint's number. An entry
says in which epoch it was written. When one from an earlier epoch is replaced or deleted, its old
value is kept as `checkpoint/EPOCH/NAME`. So the store at checkpoint N is all values from before
epoch N that are still current, or were kept in epoch N or a later one.

Format 2 had a whole copy instead: the one entry `checkpoint/N`.
"""

import re
from collections.abc import Container, Iterator
from typing import Protocol

from processor.store import entries

CHECKPOINT = b"checkpoint"

_STAMP = re.compile(rb'\{"format":\d+,"era":(\d+)')
_START = b'{"format":%d' % entries.FORMAT


class Entries(Protocol):
    def get(self, name: bytes) -> bytes | None: ...

    def entries(self) -> Iterator[tuple[bytes, bytes]]: ...


def stamped(entry: bytes, epoch: int) -> bytes:
    return b'%b,"era":%d%b' % (_START, epoch, entry[len(_START) :])


def epoch_of(entry: bytes) -> int:
    return int(stamp[1]) if (stamp := _STAMP.match(entry)) else 0


def kept_name(epoch: int, name: bytes) -> bytes:
    return b"%b/%d/%b" % (CHECKPOINT, epoch, name)


def as_at(number: int, store: Entries, retained: Container[int]) -> Iterator[tuple[bytes, bytes]]:
    """A store's entries at a checkpoint, with what the `retained` ones up to it need."""
    if whole_copy := store.get(kept_name(number, b"")[:-1]):
        yield from _in_whole_copy(whole_copy)
    for name, value in store.entries():
        kind, epoch, own_name = (*name.split(b"/", 2), b"", b"")[:3]
        is_kept = kind == CHECKPOINT
        if is_kept and int(epoch) in retained and (int(epoch) < number or not own_name):
            yield name, value
        elif whole_copy or epoch_of(value) >= number:
            continue
        elif not is_kept:
            yield name, value
        elif own_name and int(epoch) >= number:
            yield own_name, value


def _in_whole_copy(checkpoint: bytes) -> Iterator[tuple[bytes, bytes]]:
    (_, facts, body), at = entries.unpack(checkpoint), 0
    for name, size in facts["entries"]:
        yield name.encode(), bytes(body[at : (at := at + size)])
