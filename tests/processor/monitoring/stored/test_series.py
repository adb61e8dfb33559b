import numpy as np
import pytest

from processor.state.events import event_key
from tests.support.monitoring import Application, sales
from tests.support.outputs import assert_keeps
from tests.support.periods import DAILY

MEANS = {
    "steady": 50,
    "small": 3,
    "fallen": lambda day: 200 if day < 35 else 200 * 0.9 ** (day - 35),
}


@pytest.fixture(scope="module")
def application():
    application = Application(DAILY)
    for rows in sales(MEANS, days=48):
        application.send(*rows)
    return application


def test_the_scores_of_each_series_add_up_to_those_of_the_reports(application):
    index, reported = application.indexes().series, application.outputs("metrics")[-1]["horizons"]
    assert_keeps(index.overview(None)["horizons"], reported)
    by_series = [index.detail((None, name))["horizons"] for name in MEANS]
    for band, *own in zip(reported, *by_series, strict=True):
        assert sum(each["rows"] for each in own) == band["rows"]
        for score in ("mae", "naive_mae", "bias", "coverage"):
            assert np.mean([each[score] for each in own]) == pytest.approx(band[score])


def test_earlier_forecasts_are_those_that_were_published(application):
    published = {f["origin"]: f for f in application.outputs("forecasts") if f["series"] == "small"}
    found = application.indexes().series.detail((None, "small"))
    assert found["values"] == [rows[1]["y"] for rows in sales(MEANS, days=48)]
    assert found["times"] == [*published]
    assert len(found["earlier"]) == 12
    for each in found["earlier"]:
        steps = published[each["origin"]]["steps"][: len(each["times"])]
        assert each["times"] == [step["time"] for step in steps]
        assert each["means"] == pytest.approx([step["mean"] for step in steps], rel=1e-6)


@pytest.mark.parametrize("is_compacted", [False, True])
def test_a_series_that_has_fallen_is_the_worst_and_the_only_biased_one(application, is_compacted):
    overview = application.indexes(is_compacted).series.overview(None)
    names = {kind: [row["series"] for row in overview[kind]] for kind in ("largest", "biased")}
    assert names == {"largest": ["fallen", "steady", "small"], "biased": ["fallen"]}
    assert overview["worst"][0]["series"] == "fallen"
    assert overview["biased"][0]["scores"]["bias"] > 20


def test_a_series_that_the_state_forgets_is_gone(application):
    index = application.indexes().series
    index.take(b"series", event_key(None, "small"), None, 0)
    assert (index.count, index.detail((None, "small"))) == (2, None)
    assert (None, "small") not in index.names(None)


def test_each_key_has_its_own_scores_and_the_stream_has_those_of_all(application):
    index = application.indexes().series
    own = index.overview(None)["horizons"]
    *_, panel = (r for r in application.records("s.state") if r.key.startswith(b"panel/"))
    index.take(b"panel", event_key("north", ""), panel.value, 0)
    assert_keeps(index.overview("north")["horizons"], own)
    assert index.overview("south")["horizons"] == []
    doubled = [band | {"rows": 2 * band["rows"]} for band in own]
    assert_keeps(index.overview(None)["horizons"], doubled)
