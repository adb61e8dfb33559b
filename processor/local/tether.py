"""Child processes that cannot outlive their parent, however it dies.

The parent runs this file as a script between itself and the real command, and holds its standard
input. The operating system closes that pipe even after `kill -9`, and the script then ends the
command. It imports only the standard library, and so starts at once.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import final

_TERMINATE, _KILL = b"t", b"k"
_GRACE_SECONDS = 20
_PR_SET_PDEATHSIG = 1


@final
class TetheredProcess:
    """Runs `command` in `folder`. If the parent dies first, `scratch` is removed too."""

    def __init__(
        self, command: Sequence[str], folder: Path, log: Path, scratch: Path | None = None
    ) -> None:
        self._log = log
        with log.open("wb") as output:
            self._tether = subprocess.Popen(
                [sys.executable, "-I", "-S", __file__, str(scratch or ""), *command],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                bufsize=0,
                # Ctrl-C must reach the parent alone, which stops its clients before their broker.
                start_new_session=True,
            )

    @property
    def pid(self) -> int:
        return self._tether.pid

    @property
    def running(self) -> bool:
        return self._tether.poll() is None

    @property
    def output(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def succeeds(self) -> bool:
        """Wait for the command to end by itself."""
        try:
            return self._tether.wait() == 0
        finally:
            self.end(abruptly=True)

    def end(self, *, abruptly: bool) -> None:
        pipe = self._tether.stdin
        assert pipe is not None
        if not pipe.closed:
            with contextlib.suppress(OSError), pipe:  # It may have ended already.
                pipe.write(_KILL if abruptly else _TERMINATE)
        self._tether.wait()


def _die_with_tether() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _end_when_told(child: subprocess.Popen[bytes], orphaned: threading.Event) -> None:
    order = os.read(0, 1)
    if not order:
        orphaned.set()
    if order == _TERMINATE:
        child.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_GRACE_SECONDS)
    child.kill()


def _hold(scratch: str, *command: str) -> int:
    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        preexec_fn=_die_with_tether if sys.platform == "linux" else None,
    )
    orphaned = threading.Event()
    threading.Thread(target=_end_when_told, args=(child, orphaned), daemon=True).start()
    status = child.wait()
    if orphaned.is_set() and scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    return status


if __name__ == "__main__":
    sys.exit(_hold(*sys.argv[1:]))
