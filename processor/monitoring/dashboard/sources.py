"""Everything that the dashboard's views draw on, and the threads that keep it current."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Self, final

from processor.monitoring.board import Board
from processor.monitoring.dashboard.background import Background
from processor.monitoring.dashboard.tracking import Trackers
from processor.monitoring.stored.follower import Follower, Indexes
from processor.monitoring.topics import Topics
from processor.monitoring.workers import GroupHealth, GroupWatcher
from processor.settings import StreamSettings

Query = Mapping[str, str]

_MOST_FOLLOWED, _LOOK_EVERY = 64, 0.5  # streams, seconds


@final
class Sources:
    def __init__(self, board: Board, topics: Topics, watcher: GroupWatcher | None) -> None:
        self.board, self.topics, self._watcher = board, topics, watcher
        self.trackers, self.background = Trackers(board.settings, topics), Background()
        self._followers: dict[str, Follower] = {}
        self._stopping, self._stack = threading.Event(), ExitStack()

    def __enter__(self) -> Self:
        self._stack.enter_context(self.trackers)
        self._stack.callback(self.background.close)
        (starter := threading.Thread(target=self._follow_streams, name="followers")).start()
        self._stack.callback(starter.join)
        self._stack.callback(self._stopping.set)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def healths(self) -> Mapping[str, GroupHealth]:
        return self._watcher.latest if self._watcher else {}

    def streams(self) -> list[str]:
        """Those of the settings in their order, and then any others that have shown."""
        configured = self.board.settings.streams
        with self.board.lock:
            return [*configured, *sorted({*self.board.streams, *self.healths} - configured.keys())]

    @contextmanager
    def indexes(self, stream: str) -> Iterator[Indexes | None]:
        """They stand still while the block runs. None until the stream has stored anything."""
        if follower := self._followers.get(stream):
            with follower.lock:
                yield follower.indexes
        else:
            yield None

    def trouble(self, stream: str) -> str | None:
        return (follower := self._followers.get(stream)) and follower.trouble

    def settings_of(self, stream: str) -> StreamSettings | None:
        """Those that it runs under, which may not be the dashboard's."""
        indexes = (follower := self._followers.get(stream)) and follower.indexes
        return indexes.settings if indexes else self.board.settings.streams.get(stream)

    def _follow_streams(self) -> None:
        """From the start, since compaction would soon remove what the indexes learn from."""
        while not self._stopping.is_set():
            for name in self.streams():
                if name not in self._followers and len(self._followers) < _MOST_FOLLOWED:
                    self._followers[name] = Follower(self.board.settings, name, self.topics)
                    self._followers[name].start()
            self._stopping.wait(_LOOK_EVERY)
        for follower in self._followers.values():
            follower.stopping.set()
        for follower in self._followers.values():
            follower.join()
