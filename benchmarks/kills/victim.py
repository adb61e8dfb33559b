"""`driftline`, which after SIGUSR1 is killed between Kafka's commit and those of its stores."""

import os
import random
import runpy
import signal

from processor import compute

compute.configure()

from processor.engine import Engine
from processor.store.store import Store

LAST_WORDS = "Killed between the commits"


def _arm(*_: object) -> None:
    commit_all, commit_one = Engine.commit, Store.commit

    def perhaps_commit(*arguments):
        if random.random() < 0.3:  # So some stores may have the transaction, and others not.
            os.write(2, LAST_WORDS.encode())
            os.kill(os.getpid(), signal.SIGKILL)
        commit_one(*arguments)

    def commit(*arguments):
        Store.commit = perhaps_commit
        commit_all(*arguments)
        Store.commit = commit_one

    Engine.commit = commit


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _arm)
    runpy.run_module("processor", run_name="__main__")
