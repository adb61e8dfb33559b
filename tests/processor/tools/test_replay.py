import io
import json

import pytest

from processor.tools.replay import polls
from tests.support.commands import run_driftline


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(3)


@pytest.mark.parametrize("source", [io.BytesIO, Trickle])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_the_three_forms_of_line(source, line_end):
    lines = [b'\xef\xbb\xbf{"a":\t1}', b"k\t{}", b"", b"500\t7\t{}", b"600\t\t[]", b"12\t{}"]
    lines.append(b'{"id":1}\t{}')
    records = [record for poll in polls(source(line_end.join(lines)), "t") for record in poll]
    assert [record[2:6] for record in records] == [
        (0, 0, None, b'{"a":\t1}'),
        (1, 0, b"k", b"{}"),
        (2, 500, b"7", b"{}"),
        (3, 600, None, b"[]"),
        (4, 600, b"12", b"{}"),
        (5, 600, b'{"id":1}', b"{}"),
    ]


def test_the_command_prints_a_record_for_each_line(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('[streams.s]\ntask = "regression"\nfeatures = ["a"]\n')
    printed = run_driftline(
        "replay", config, "s", input='{"a": 1, "y": 2}\njunk\n{"a": 1}\n'
    ).stdout
    types = [json.loads(line)["type"] for line in printed.splitlines()]
    assert types == ["report", "dead_letter", "prediction"]
    assert (
        "no stream 'other'" in run_driftline("replay", config, "other", input="", status=2).stderr
    )
