import io
import json

import pytest

from processor.producing.lines import polls
from processor.settings import StreamSettings
from producers import DriftlineError
from tests.support.commands import run_driftline

STREAM = StreamSettings(task="regression", features=1, topic="t")


class Trickle(io.BytesIO):
    def read1(self, size):
        return super().read1(3)


@pytest.mark.parametrize("source", [io.BytesIO, Trickle])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_the_three_forms_of_line(source, line_end):
    lines = [b'\xef\xbb\xbf{"a":\t1}', b"k\t{}", b"", b"500\t7\t{}", b"600\t\t[]", b"12\t{}"]
    lines.append(b'{"id":1}\t{}')
    records = [record for poll in polls(source(line_end.join(lines)), STREAM) for record in poll]
    assert [record[2:6] for record in records] == [
        (0, 0, None, b'{"a":\t1}'),
        (1, 0, b"k", b"{}"),
        (2, 500, b"7", b"{}"),
        (3, 600, None, b"[]"),
        (4, 600, b"12", b"{}"),
        (5, 600, b'{"id":1}', b"{}"),
    ]


def records_of(text, **keys):
    return [
        each for poll in polls(io.BytesIO(text), STREAM.model_copy(update=keys)) for each in poll
    ]


def test_bytes_labels_and_keys_that_are_numbers():
    lines = b"7\tbase64:AAk=\n5\t-1\tlabel:{}\nbase64:AA==\tlabel:base64:/w==\n{}"
    assert [each[:6] for each in records_of(lines, key_format="int", label_topic="l")] == [
        ("t", 0, 0, 0, b"\0\0\0\7", b"\0\t"),
        ("l", 0, 0, 5, b"\xff" * 4, b"{}"),
        ("l", 0, 1, 5, b"\0", b"\xff"),
        ("t", 0, 1, 5, None, b"{}"),
    ]
    assert records_of(b"base64:AA==\t{}")[0].key == b"base64:AA=="


@pytest.mark.parametrize(
    ("line", "cause"), [(b"label:{}", "`label_topic`"), (b"base64:?", "not base64")]
)
def test_a_line_that_can_be_no_record(line, cause):
    with pytest.raises(DriftlineError, match=cause):
        records_of(line)


def test_the_command_prints_a_record_for_each_line(tmp_path):
    config = tmp_path / "settings.toml"
    config.write_text('[streams.s]\ntask = "regression"\nfeatures = ["a", "b"]\n')
    lines = '{"a": 1, "y": 2}\njunk\n' + '{"a": 1}\n' * 99
    done = run_driftline("replay", config, "s", input=lines)
    types = [json.loads(line)["type"] for line in done.stdout.splitlines()]
    assert types == ["report", "dead_letter", *["prediction"] * 99]
    assert done.stderr.startswith("warning: Stream 's': feature 'b' is in none of the first 100")
    assert (
        "no stream 'other'" in run_driftline("replay", config, "other", input="", status=2).stderr
    )
