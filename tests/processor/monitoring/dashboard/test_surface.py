import numpy as np
import pytest

from processor.engine import Engine, Record
from processor.monitoring.dashboard.surfaces import Plane, has_surface
from processor.settings import StreamSettings, parse_settings
from producers.messages import encode

STREAM = {"task": "binary", "features": ["east", "north"], "classes": ["low", "high"], "q": 0.0}


def surface_after(messages, key=None, **settings):
    """The surface of one key's model, after pairs of Kafka key and message."""
    engine = Engine(parse_settings({"streams": {"s": STREAM | settings}}))
    records = [Record("s", 0, n, 0, k, encode(m)) for n, (k, m) in enumerate(messages)]
    engine.process(records)
    model = next(model for model in engine.models("s") if model.key == key)
    plane = Plane(model)
    for record in records:
        plane.add(record)
    return plane.surface(model)


def test_the_grid_is_laid_out_like_the_points():
    points = np.random.default_rng(0).uniform([0, 100], [1, 200], (200, 2))
    events = [{"east": e, "north": n, "y": "high" if n > 150 else "low"} for e, n in points]
    wild = {"east": 1e9, "north": 180, "y": "high"}
    surface = surface_after([(None, event) for event in [*events, wild, *events]])

    assert (surface["features"], surface["classes"]) == (("east", "north"), ("low", "high"))
    assert -0.3 < surface["x"][0] < 0 < 1 < surface["x"][-1] < 1.3
    high = surface["probabilities"][1]
    assert (high[surface["y"] > 180] > 0.5).all()
    assert (high[surface["y"] < 120] < 0.5).all()
    assert all(north > 150 for _, north in surface["points"][1])
    assert sum(map(len, surface["points"])) == 128


@pytest.mark.parametrize("keying", [{"keyed": True}, {"key_field": "shop"}])
def test_only_the_models_own_complete_points_are_shown(keying):
    messages = [
        (b"a", {"shop": "a", "east": 1, "north": 2, "y": "low"}),
        (b"b", {"shop": "b", "east": 3, "north": 4, "y": "low"}),
        (b"a", {"shop": "a", "east": 5, "north": None, "y": "low"}),
        (b"a", {"shop": "a", "east": "text", "north": 6, "y": "low"}),
    ]
    assert surface_after(messages, "a", **keying)["points"] == [[(1, 2)], []]


def test_a_late_label_meets_its_event():
    events = [{"id": n, "east": n, "north": 7} for n in (1, 2)]
    messages = [(None, message) for message in [*events, {"id": 2, "y": "high"}]]
    assert surface_after(messages, label_timeout=60)["points"] == [[], [(2, 7)]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"task": "multiclass", "features": 2, "classes": [1, 2, 3]}, True),
        ({"task": "binary", "features": 3}, False),
        ({"task": "regression", "features": 2}, False),
        ({"task": "binary", "features": ["a", "b"], "categorical": ["b"]}, False),
    ],
)
def test_which_streams_have_a_surface(settings, expected):
    assert has_surface(StreamSettings(**settings)) is expected
