import pytest

from processor.settings import load_settings
from producers.errors import DriftlineError

MINIMAL = '[streams.Big-sales]\ntask = "regression"\nfeatures = ["größe", "b"]\n'


@pytest.fixture
def load(tmp_path):
    def write_and_load(content, **overrides):
        path = tmp_path / "settings.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(path, **overrides)

    return write_and_load


def test_task_and_features_are_enough(load):
    settings = load(MINIMAL)
    stream = settings.streams["Big-sales"]
    assert (stream.topic, stream.q, stream.robust) == ("Big-sales", "auto", True)
    assert settings.state_topic("Big-sales") == "driftline.Big-sales.state"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_editors_ways_of_saving_change_nothing(load, encoding, line_end):
    assert load(MINIMAL.replace("\n", line_end).encode(encoding)) == load(MINIMAL)


def test_the_environment_overrides_the_file_and_a_flag_overrides_both(load, monkeypatch):
    monkeypatch.setenv("DRIFTLINE_KAFKA__BOOTSTRAP_SERVERS", "localhost:2")
    monkeypatch.setenv("DRIFTLINE_STREAMS__BIG_SALES__Q", "0.5")
    monkeypatch.setenv("DRIFTLINE_STREAMS__BIG_SALES__HIDDEN", "[8, 4]")
    monkeypatch.setenv("DRIFTLINE_STREAMS__BIG_SALES__TASK", "")
    monkeypatch.setenv("DRIFTLINE_SOMETHING_ELSE", "not a setting")
    content = '[kafka]\nbootstrap_servers = "localhost:1"\n' + MINIMAL
    settings = load(content)
    assert settings.kafka.bootstrap_servers == "localhost:2"
    assert (settings.streams["Big-sales"].q, settings.streams["Big-sales"].hidden) == (0.5, (8, 4))
    assert load(content, bootstrap_servers="localhost:3").kafka.bootstrap_servers == "localhost:3"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (MINIMAL + "prior_varience = 1", "did you mean `prior_variance`"),
        (MINIMAL.replace("features", "Features"), "did you mean `features`"),
        (MINIMAL + "commit_interval = 1", "belongs at the top"),
        ("[kafka]\nbootstrap = 'x'\n" + MINIMAL, "did you mean `bootstrap_servers`"),
        (MINIMAL + "q = -1", 'q: must be a number of at least 0, or "auto"'),
        (MINIMAL + "q = true", "q: must be a number"),
        (MINIMAL + "q = nan", "q: must be a number"),
        (MINIMAL + "hidden = 16", "must be a list"),
        (MINIMAL + "hidden = [2000, 2000]", "over 1,000,000 parameters"),
        (MINIMAL + "target = 'b'", "cannot also be one of the `features`"),
        (MINIMAL + "categorical = ['größen']", "did you mean 'größe'"),
        (MINIMAL + "default_label = 0", "needs `label_timeout`"),
        (MINIMAL + "learn_after = 5", "`learn_after` needs a `label_timeout`"),
        (MINIMAL + "learn_after = 5\nlabel_timeout = 4", "at least as long"),
        (MINIMAL + "classes = [1, 2]", "`classes` needs task"),
        (MINIMAL + "topic = 'driftline.metrics'", "which this application writes"),
        (MINIMAL + "time = 't'\nhidden = [4]", '`hidden` needs model = "filter"'),
        (MINIMAL + "text = 't'\nmodel = 'filter'", '`text` needs model = "auto"'),
        (MINIMAL + "model = 'auto'\nnoise_variance = 1", '`noise_variance` needs model = "filter"'),
        (MINIMAL + "holidays = 'DE'", "`holidays` needs `time`"),
        (MINIMAL + "time = 't'\nholidays = 'Germania'", "a country's code"),
        (MINIMAL + "time = 't'\ntimezone = 'Berlin'", "IANA zone"),
        (MINIMAL + "series = 3", "a field's name, or a list"),
        ("[streams.a]\ntask = 'binary'", "`features` is missing"),
        (MINIMAL + "topic = 'a b'", "only letters"),
        (MINIMAL.replace("regression", "multiclass"), "needs `classes`"),
        (MINIMAL.replace("regression", "binary") + "classes = [1, '1']", "lists '1' twice"),
        (MINIMAL.replace("größe", "b"), "lists 'b' twice"),
        (MINIMAL.replace('"regression"', "“regression”"), "straight quotes"),
        (MINIMAL.encode("cp1252"), "save it as UTF-8"),
        ("[streams.a]\nfeatures = 1", "`streams.a.task` is missing"),
        ("", r"add a \[streams.NAME\] table"),
    ],
)
def test_a_mistake_is_named(load, content, message):
    with pytest.raises(DriftlineError, match=message):
        load(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DriftlineError, match=r"cannot read .*absent\.toml"):
        load_settings(tmp_path / "absent.toml")
