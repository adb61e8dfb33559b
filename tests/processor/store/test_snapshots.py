import json

import numpy as np
import pytest
import safetensors.numpy

from processor.engine import Output
from processor.state.reader import ModelReader
from producers.errors import DriftlineError
from tests.support.engines import CLICKS, EXACT, Driver, batch

WIDE = EXACT | {"features": 600}


def overwrite(driver, key, value):
    driver.commit()
    driver.state_log.append(Output("driftline.s.state", 0, key, value))


def test_a_snapshot_is_a_line_of_json_and_a_safetensors_file():
    driver = Driver(EXACT)
    report = driver.one(batch(3))
    (snapshot,) = (record.value for record in driver.commit() if record.key == b"model")
    facts, _, arrays = snapshot.partition(b"\n")
    assert json.loads(facts)["format"] == 3
    arrays = safetensors.numpy.load(arrays)
    assert arrays["rows_seen"] == 3
    assert arrays["belief.mean"].ravel().tolist() == report["posterior"]["mean"]


def test_a_snapshot_holds_the_shape_alone():
    first, second = Driver(EXACT), Driver(EXACT, target="sold", report_every=5, max_models=7)
    snapshots = []
    for driver in (first, second):
        driver.send(batch(3))
        snapshots += [record.value for record in driver.commit() if record.key == b"model"]
    assert snapshots[0] == snapshots[1]


def rewritten(snapshot, **shape):
    """As a later version would store it, with these settings of its own in the shape."""
    facts, _, body = snapshot.partition(b"\n")
    header = json.loads(body[8 : 8 + int.from_bytes(body[:8], "little")])
    shape = json.dumps(json.loads(header["__metadata__"]["shape"]) | shape)
    return b"%b\n%b" % (
        facts,
        safetensors.numpy.save(safetensors.numpy.load(body), {"shape": shape}),
    )


def test_a_later_versions_new_setting_stops_nobody_unless_it_is_part_of_the_shape():
    driver, reader = Driver(EXACT), ModelReader()
    driver.one(batch(1))
    snapshot, _, settings, _ = (record.value for record in driver.commit())
    overwrite(driver, b"settings", settings.replace(b'"q":', b'"novelty":3,"q":'))
    overwrite(driver, b"model", rewritten(snapshot))
    driver.restart()
    reader.take(driver.state_log)
    assert b"novelty" in driver.state_log[-2].value
    assert reader.model(None).summary() == driver.models()[None].summary()
    assert reader.model(None).settings.noise_variance == 1

    overwrite(driver, b"model", rewritten(snapshot, novelty=3))
    with pytest.raises(DriftlineError, match="`novelty`, which needs a newer Driftline"):
        driver.restart()


def test_a_feature_may_have_the_default_targets_name():
    driver, reader = Driver(EXACT, features=["x", "y"], target="height"), ModelReader()
    driver.one({"x": 1, "y": 2, "height": 3})
    reader.take(driver.commit()[:1])
    assert reader.model(None).summary()["rows_seen"] == 1
    driver.restart(q=0.5)
    assert driver.one({"x": 2, "y": 1, "height": 3})["rows_seen"] == 2


def test_only_what_changed_is_written():
    driver = Driver(EXACT, keyed=True)
    driver.poll([driver.record(batch(1), key=key) for key in "abc"])
    driver.commit()
    assert (driver.engine.pending_bytes(), driver.commit()) == (0, [])
    driver.one(batch(1), key="b")
    estimate, written = driver.engine.pending_bytes(), driver.commit()
    assert [record.key for record in written] == [b"model/b", b"history", b"settings", b"progress"]
    assert estimate == pytest.approx(len(written[0].value), rel=0.1)


@pytest.mark.parametrize("q", [0.5, "auto"])
def test_changing_q_keeps_the_model(q):
    driver = Driver(EXACT)
    driver.send(*(batch(8, seed) for seed in range(10)))
    before = driver.models()[None].summary()
    driver.restart(q=q)
    after = driver.models()[None].summary()
    assert after["posterior"]["mean"] == pytest.approx(before["posterior"]["mean"])
    assert (after["step"], after["metrics"]) == (10, before["metrics"])
    assert after["posterior"]["q"] > 0


def test_an_event_that_waits_outlives_a_change_of_q():
    driver = Driver(CLICKS)
    driver.one({"id": 1, "price": 1})
    driver.restart(q=0.1)
    assert driver.one({"id": 1, "y": 1})["type"] == "report"


@pytest.mark.parametrize(
    "change", [{"features": 3}, {"features": ["x1", "x0"]}, {"hidden": [3]}, {"keyed": True}]
)
def test_changing_the_shape_is_refused_with_the_way_out(change):
    driver = Driver(EXACT)
    driver.one(batch(1))
    with pytest.raises(DriftlineError, match=f"learned with {next(iter(change))} = .*models reset"):
        driver.restart(**change)

    driver.state_log = [record for record in driver.state_log if record.key == b"progress"]
    driver.restart()
    assert driver.models() == {}


def test_waiting_events_of_another_shape_are_refused():
    driver = Driver(EXACT, label_timeout=10)
    driver.one({"id": 1, "x0": 1})
    with pytest.raises(DriftlineError, match="other features"):
        driver.restart(features=["a", "b"])


def test_more_partitions_are_refused():
    driver = Driver(EXACT, keyed=True)
    driver.poll([driver.record(batch(1), key=key) for key in "abcdef"])
    driver.partitions = 2
    with pytest.raises(DriftlineError, match="gained partitions"):
        driver.restart()


DAMAGE = {
    "foreign": (lambda good: b"\x80\x04junk", "not a Driftline snapshot"),
    "cut": (lambda good: good[:-8], "damaged"),
    "newer": (lambda good: good.replace(b'"format":3', b'"format":4'), "newer Driftline"),
    "not finite": (lambda good: good[:-8] + np.float64("nan").tobytes(), "not finite"),
    "renamed": (lambda good: good.replace(b"rows_seen", b"rows_sawn"), "do not match"),
}


@pytest.mark.parametrize(("damage", "cause"), DAMAGE.values(), ids=DAMAGE)
def test_an_unreadable_snapshot_stops_the_restore_until_it_is_replaced(damage, cause):
    driver = Driver(EXACT)
    driver.one(batch(1))
    good = driver.commit()[0].value
    overwrite(driver, b"model", damage(good))
    with pytest.raises(DriftlineError, match=f"stream 's', partition 0.*'model'.*{cause}"):
        driver.restart()
    overwrite(driver, b"model", good)
    driver.restart()
    assert driver.one(batch(1))["step"] == 2


def test_a_large_model_travels_in_parts_that_survive_compaction():
    driver = Driver(WIDE)
    for seed in range(2):
        driver.one(batch(1, seed, width=600))
        written = driver.commit()
    assert len(written) == 7
    assert max(len(record.value) for record in written) <= 1_000_000
    expected = driver.models()[None].state
    driver.state_log = written
    driver.restart()
    assert np.array_equal(driver.models()[None].state, expected)

    reader = ModelReader()
    reader.take(written)
    assert np.array_equal(reader.model(None).state, expected)

    del driver.state_log[2]
    with pytest.raises(DriftlineError, match="parts are missing"):
        driver.restart()


def test_an_expired_large_model_leaves_no_part_behind():
    driver = Driver(WIDE, idle_timeout=1)
    driver.one(batch(1, width=600))
    driver.restart()
    driver.one(b"time passes", time=5000)
    driver.commit()
    compacted = {record.key: record.value for record in driver.state_log}
    assert [key for key, value in compacted.items() if value] == [
        b"history",
        b"settings",
        b"progress",
    ]
