"""Answers that may take long, as when they first compile, and that no request is to wait for."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from threading import Lock
from typing import Any, NamedTuple, final

_KEPT, _MOST_PENDING, _PATIENCE = 16, 4, 0.3  # answers, and seconds


class _Answer(NamedTuple):
    version: Hashable
    latest: Future[Any]
    earlier: Any


@final
class Background:
    def __init__(self) -> None:
        self._pool, self._lock = ThreadPoolExecutor(1, "background"), Lock()
        self._answers: OrderedDict[Hashable, _Answer] = OrderedDict()

    def latest(self, name: Hashable, version: Hashable, compute: Callable[[], Any]) -> Any:
        """Of this `version` if that comes soon, else of an earlier one, and else None."""
        with self._lock:
            answer = self._answers.get(name)
            is_due = not answer or (answer.version != version and answer.latest.done())
            pending = sum(not each.latest.done() for each in self._answers.values())
            if is_due and pending < _MOST_PENDING:
                earlier = answer and _value(answer)
                answer = self._answers[name] = _Answer(version, self._pool.submit(compute), earlier)
                self._answers.move_to_end(name)
                if len(self._answers) > _KEPT:
                    self._answers.popitem(last=False)
        if answer:
            wait([answer.latest], _PATIENCE)
        return answer and _value(answer)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _value(answer: _Answer) -> Any:
    return answer.latest.result() if answer.latest.done() else answer.earlier
