import numpy as np
import pandas as pd
import pytest

from benchmarks import business
from benchmarks.rivals import retrained


def stream_of(tmp_path, recipe, **columns):
    pd.DataFrame(columns).to_csv(path := tmp_path / "made_up.csv", index=False)
    return retrained.load(path, {"target": "y", "exclude": []} | recipe)


def test_amounts_are_scored_after_a_tenth_of_the_rows_and_the_delay(tmp_path):
    stream = stream_of(tmp_path, {"task": "regression", "delay": 2}, y=np.arange(20.0))
    errors = [100] * 4 + [0] * 14 + [3, 4]
    means = np.arange(20.0) + errors
    items = [{"row": n, "mean": m, "lower": m - 1, "upper": m + 1} for n, m in enumerate(means)]
    assert business.score(stream, items) == (5 / 4, (14 / 16, 2 / 4))
    # The last label that has arrived is three rows old.
    assert stream.loss(retrained.naive(stream)) == 3
    with pytest.raises(ValueError, match="no prediction"):
        business.score(stream, items[1:])


def test_the_log_loss_is_clipped(tmp_path):
    stream = stream_of(tmp_path, {"task": "binary"}, y=["no", "yes"] * 5)
    chances = [0.5] * 9 + [0.0]
    items = [{"row": n, "probabilities": {"yes": p, "no": 1 - p}} for n, p in enumerate(chances)]
    assert business.score(stream, items)[0] == pytest.approx((8 * np.log(2) + np.log(1e6)) / 9)


@pytest.mark.parametrize("rival", retrained.RIVALS)
def test_a_rival_learns_from_the_labels_that_have_arrived_and_no_others(tmp_path, rival):
    recipe = {"task": "regression", "series": "shop", "delay": 30}
    x = np.random.default_rng(0).normal(size=400)
    stream = stream_of(tmp_path, recipe, shop=np.arange(400) % 3, x=x, y=2 * x)
    changed = stream._replace(y=np.where(np.arange(400) < 300, stream.y, 50))
    forecasts, others = (retrained.retrained(rival, each) for each in (stream, changed))
    assert stream.loss(forecasts) < stream.loss(retrained.naive(stream)) / 2
    np.testing.assert_array_equal(forecasts[:331], others[:331])
    assert (forecasts[331:] != others[331:]).any()
