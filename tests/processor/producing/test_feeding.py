import pytest

from processor.producing.feeding import choose_stream, feed_for_stream, plain_feed
from processor.settings import StreamSettings, parse_settings
from producers import DriftlineError
from producers.tables import TableOptions


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("Shop,Price,Sales\na,1.5,10\na,2.5,20\na,3.5,\nb,4.5,40\n")
    return path


def stream(**keys):
    return StreamSettings(task="regression", **keys)


def test_without_settings_the_label_goes_under_both_names(path):
    feed = plain_feed(path, TableOptions(target="Sales"), positional=False)
    assert next(feed.messages(1)) == (None, {"Shop": "a", "Price": 1.5, "Sales": 10, "y": 10})
    assert any("1 of 4 rows have no target" in note for note in feed.notes())


def test_a_feature_named_y_is_not_overwritten(tmp_path):
    (path := tmp_path / "points.csv").write_text("x,y,z\n1,2,3\n")
    feed = plain_feed(path, TableOptions(target="z"), positional=False)
    assert list(feed.messages(1)) == [(None, {"x": 1, "y": 2, "z": 3})]


def test_a_batch_never_mixes_keys_or_labelled_with_unlabelled_rows(path):
    feed = plain_feed(path, TableOptions(target="Sales", key="Shop"), positional=True)
    assert list(feed.messages(10)) == [
        ("a", {"Shop": "a", "X": [(1.5,), (2.5,)], "y": [10, 20]}),
        ("a", {"Shop": "a", "X": [(3.5,)]}),
        ("b", {"Shop": "b", "X": [(4.5,)], "y": [40]}),
    ]


@pytest.fixture
def clashing(tmp_path):
    (path := tmp_path / "clashing.csv").write_text("y,X,size,t\na,p,1.5,10\na,p,2.5,\n")
    return path


@pytest.mark.parametrize(
    ("key", "keys", "expected"),
    [
        ("y", None, [{"y": "a", "X": [(1.5,)], "t": [10]}, {"y": "a", "X": [(2.5,)]}]),
        (
            "y",
            {"features": 1, "key_field": "y", "target": "t"},
            [{"y": "a", "X": [(1.5,)], "t": [10]}, {"y": "a", "X": [(2.5,)]}],
        ),
        ("y", {"features": 1, "keyed": True}, [{"X": [(1.5,)], "y": [10]}, {"X": [(2.5,)]}]),
        ("X", None, [{"X": [(1.5,)], "y": [10]}, {"X": [(2.5,)]}]),
    ],
)
def test_a_key_takes_the_place_of_no_other_field_of_a_batch(clashing, key, keys, expected):
    options = TableOptions(target="t", key=key, features=("size",))
    if keys:
        feed = feed_for_stream(clashing, options, stream(**keys), positional=True)
    else:
        feed = plain_feed(clashing, options, positional=True)
    assert list(feed.messages(1)) == [({"y": "a", "X": "p"}[key], batch) for batch in expected]


def test_a_key_is_never_taken_for_a_label(clashing):
    settings = stream(features=["size"], keyed=True)
    feed = feed_for_stream(clashing, TableOptions(target="t", key="y"), settings, positional=False)
    assert list(feed.messages(1)) == [("a", {"size": 1.5, "y": 10}), ("a", {"size": 2.5})]
    assert plain_feed(clashing, TableOptions(key="y"), positional=False).table.target is None


@pytest.mark.parametrize("keys", [{"key_field": "X"}, {"id_field": "X"}, {"id_field": "y"}])
def test_a_field_that_the_stream_needs_and_a_batch_cannot_hold_is_refused(clashing, keys):
    settings = stream(features=1, target="t", **keys)
    with pytest.raises(DriftlineError, match=r"two fields named '[Xy]'"):
        feed_for_stream(clashing, TableOptions(features=("size",)), settings, positional=True)


def test_the_stream_gives_the_fields_their_spelling(path):
    settings = stream(features=["price"], target="sales", key_field="shop")
    feed = feed_for_stream(path, TableOptions(), settings, positional=False)
    events = [{"shop": "a", "price": 1.5, "sales": 10}, {"shop": "a", "price": 2.5, "sales": 20}]
    assert next(feed.messages(2)) == ("a", events)


def test_a_bare_width_gets_positional_rows(path):
    options = TableOptions(target="Sales", exclude=("Shop",))
    feed = feed_for_stream(path, options, stream(features=1), positional=False)
    assert next(feed.messages(1)) == (None, {"X": [(1.5,)], "y": [10]})


@pytest.mark.parametrize("features", [["price"], 1])
def test_ids_and_targets_alone_are_late_labels(tmp_path, features):
    (path := tmp_path / "labels.csv").write_text("ID,Sales\n007,10\n")
    settings = stream(features=features, target="sales", label_timeout=60)
    feed = feed_for_stream(path, TableOptions(), settings, positional=False)
    assert list(feed.messages(1)) == [(None, {"id": "007", "sales": 10})]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"features": 1}, "takes 1 features and .* gives 3"),
        ({"features": ["cost"]}, "no column 'cost'"),
        ({"features": ["price"], "keyed": True}, "--key"),
    ],
)
def test_a_table_that_does_not_fit_the_stream_is_refused(path, keys, cause):
    with pytest.raises(DriftlineError, match=cause):
        feed_for_stream(path, TableOptions(), stream(**keys), positional=False)


def test_one_of_several_streams_is_chosen_by_name_or_topic():
    keys = {"task": "binary", "features": 2}
    settings = parse_settings({"streams": {"a": keys, "b": keys | {"topic": "t"}}})
    assert choose_stream(settings, "a", None).topic == "a"
    assert choose_stream(settings, None, "t") is settings.streams["b"]
    with pytest.raises(DriftlineError, match="--stream: 'a', 'b'"):
        choose_stream(settings, None, None)
