"""Following a Markdown page as a reader does: its `sh` blocks, in order, on a real broker."""

import json
import os
import re
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from processor.http.server import free_port
from tests.support.commands import Background

ROOT = Path(__file__).parents[2]


def follow(page, folder, bootstrap_servers, name, topic, without=None):
    """The output of each block. `name` stands in for the application's and for `topic`.

    Blocks that mention the program `without` are passed over.
    """
    port = free_port()

    def private(text):
        text = re.sub(r"(?m)^(driftline serve \S+)", rf"\1 --port {port}", text)
        text = text.replace("localhost:8060", f"127.0.0.1:{port}")
        text = re.sub(rf"(?<!produce )\b{topic}\b", name, text).replace(
            "localhost:9092", bootstrap_servers
        )
        return re.sub(r"\bdriftline(?=\.(metrics|predictions|forecasts|dead-letters))", name, text)

    (folder / "examples").mkdir(exist_ok=True)
    for example in (ROOT / "examples").glob("*.*"):
        (folder / "examples" / private(example.name)).write_text(private(example.read_text()))
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "DRIFTLINE_KAFKA__BOOTSTRAP_SERVERS": bootstrap_servers,
        "DRIFTLINE_NAME": name,
    }
    outputs = []
    with ExitStack() as stack:
        for block in re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
            if without and without in block:
                continue
            command = ["bash", "-euo", "pipefail", "-c", private(block)]
            logs = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            shell = Background(command, logs, cwd=folder, env=environment, start_new_session=True)
            stack.callback(_end_jobs, shell)
            assert shell.wait(240) == 0, f"{block}\n{shell.log}"
            outputs.append(shell.output)
    return outputs


def _end_jobs(shell):
    """Whatever it left in the background is in its process group."""
    with suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)


def predictions(output):
    """The items that examples/consumer.py has printed."""
    lines = [line.partition(" predicts ")[2] for line in output.splitlines()]
    return [row for line in filter(None, lines) for row in json.loads(line)]
