"""`driftline run` processes to start and to mistreat."""

import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

DRIFTLINE = (sys.executable, "-m", "processor")
RELEASE = "95b52a3"


def released(release: str, folder: Path) -> list[str]:
    """The `driftline` command of a commit of this repository, which is unpacked in the folder."""
    archive = subprocess.check_output(["git", "archive", "--prefix=release/", release])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return ["env", f"PYTHONPATH={folder}/release", sys.executable, "-P", "-m", "processor"]


class WorkerProcess(subprocess.Popen[bytes]):
    def __init__(self, command: Sequence[str], log_file: Path, state_dir: Path) -> None:
        self._log_file = log_file
        with log_file.open("wb") as log:
            super().__init__(
                command, stderr=log, env=os.environ | {"DRIFTLINE_STATE_DIR": str(state_dir)}
            )

    @property
    def log(self) -> str:
        return self._log_file.read_text()

    def wait_for(self, condition: Callable[[], object], seconds: float = 180) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if self.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"gave up on a worker (status {self.returncode}):\n{self.log}")
            time.sleep(0.02)

    def wait_until_working(self, seconds: float = 180) -> None:
        self.wait_for(lambda: "Working on" in self.log, seconds)

    def finish(self, seconds: float = 600) -> None:
        if self.wait(seconds) != 0:
            raise RuntimeError(f"a worker ended with status {self.returncode}:\n{self.log}")


class Fleet:
    """Workers of one settings file, none of which outlives the `with` block."""

    def __init__(self, config: Path, command: Sequence[str] = DRIFTLINE) -> None:
        self.workers: list[WorkerProcess] = []
        self.state_dir = config.with_suffix(".state")
        self._config = config
        self._command = command
        self._numbers = itertools.count()

    def start(self, *options: str, state_dir: Path | None = None) -> WorkerProcess:
        log_file = self._config.with_suffix(f".{next(self._numbers)}.log")
        command = [*self._command, "run", str(self._config), *options]
        self.workers.append(WorkerProcess(command, log_file, state_dir or self.state_dir))
        return self.workers[-1]

    def kill(self, worker: WorkerProcess) -> None:
        worker.kill()
        if worker.wait() != -signal.SIGKILL:
            raise RuntimeError(f"a worker had ended by itself:\n{worker.log}")
        self.workers.remove(worker)

    def stop(self, worker: WorkerProcess) -> None:
        """If Kafka holds it up it ends as in a crash, which it is allowed to."""
        worker.terminate()
        if not (worker.wait(600) == 1 and "Could not stop in good order" in worker.log):
            worker.finish()
        self.workers.remove(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self.workers:
            worker.kill()
            worker.wait()
