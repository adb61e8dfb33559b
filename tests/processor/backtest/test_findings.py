import numpy as np
import pandas as pd
import pytest

from processor.backtest.inference import AutoOptions, infer_problem
from producers.tables import TableOptions

ROWS = 1500
random = np.random.default_rng(0)
X, NOISE = random.normal(size=(2, ROWS))
PRODUCT = random.integers(0, 30, ROWS)
UNITS = random.poisson(np.exp(2.5 + X / 2))
PRICE, LIST_PRICE = random.uniform(1, 20, ROWS).round(2), random.uniform(1, 20, 30).round(2)
DISCOUNT = random.choice([0, 10, 25], ROWS)
WEIGHT = np.exp(1 + X / 2 + NOISE / 4).round(3)
PART = random.binomial(UNITS, 0.3)
LOST = X + NOISE > 1.5
KIND = np.digitize(X + NOISE, [-1, 1])
ODD = random.random(ROWS) < 0.04
CLAIM = np.where(X + NOISE > 2.5, 1000 * WEIGHT, 0)
FEW = np.minimum(UNITS // 8, 6)
REASON = random.choice(["too dear", "late", "moved"], ROWS)


@pytest.fixture
def inferred(tmp_path):
    def inferred(y, columns, auto=None, **options):
        frame = pd.DataFrame({"x": X, "product": [f"p{n}" for n in PRODUCT], **columns, "y": y})
        frame.to_csv(path := tmp_path / "table.csv", index=False)
        return infer_problem(path, TableOptions(target="y", **options), auto=auto)

    return inferred


LEAKS = {
    "a multiple": (UNITS, {"leak": UNITS * 2.5}),
    "in cents": (WEIGHT, {"leak": (WEIGHT * 1.19).round(2)}),
    "a multiple with odd rows": (WEIGHT, {"leak": (WEIGHT * np.where(ODD, 1, 3)).round(2)}),
    "a logarithm": (WEIGHT, {"leak": np.log1p(WEIGHT)}),
    "a rank": (WEIGHT, {"leak": (-WEIGHT).argsort().argsort()}),
    "a price by row": (UNITS, {"price": PRICE, "leak": (UNITS * PRICE).round(2)}),
    "weighed": (WEIGHT, {"price": PRICE, "leak": (WEIGHT * PRICE).round(2)}),
    "a discount": (
        UNITS,
        {"price": PRICE, "off": DISCOUNT, "leak": (UNITS * PRICE * (1 - DISCOUNT / 100)).round(2)},
    ),
    "an unlisted price by row": (UNITS, {"leak": (UNITS * PRICE).round(2)}),
    "an unlisted price by product": (WEIGHT, {"leak": (WEIGHT * LIST_PRICE[PRODUCT]).round(2)}),
    "revenue from units": ((UNITS * LIST_PRICE[PRODUCT]).round(2), {"leak": UNITS}),
    "few units": (FEW, {"leak": FEW * PRICE}),
    "few units at a long price": (FEW, {"price": PRICE / 7, "leak": (FEW * PRICE / 7).round(4)}),
    "parts": (UNITS, {"leak": PART, "rest": UNITS - PART}),
    "parts with odd rows": (UNITS, {"leak": PART, "rest": (UNITS - PART) * ~ODD}),
    "a stock": (UNITS, {"before": 200 + PRODUCT * 7, "leak": 200 + PRODUCT * 7 - UNITS}),
    "a band": (WEIGHT, {"leak": pd.qcut(WEIGHT, 3, ["light", "usual", "heavy"])}),
    "a tax on rare claims": (CLAIM, {"leak": (CLAIM * 0.07).round(2)}),
    "a claim's kind": (CLAIM, {"leak": np.where(CLAIM > 0, REASON, "")}),
    "a status": (LOST, {"leak": np.where(LOST, REASON, "active")}),
    "an opposite": (LOST, {"leak": ~LOST}),
    "a class's name": (KIND, {"leak": np.array(["b", "c", "a"])[KIND]}),
    "a score": (KIND, {"leak": X + NOISE}),
    "a refund": (LOST, {"leak": LOST * PRICE}),
    "a reason for some": (LOST, {"leak": np.where(LOST & (PRICE > 10), REASON, "")}),
    "a reason or none": (LOST, {"leak": np.where(LOST & (PRICE > 5), REASON, "none")}),
    "a reason for one class": (KIND, {"leak": np.where(KIND == 2, REASON, "")}),
    "a date": (LOST, {"leak": np.where(LOST, [f"2024-02-{n % 28 + 1:02}" for n in PRODUCT], "")}),
    "a remark": (LOST, {"leak": [f"order {n} {'lost' * int(y)}" for n, y in enumerate(LOST)]}),
}


@pytest.mark.parametrize("case", LEAKS)
def test_a_column_that_gives_the_label_away_is_named(inferred, case):
    y, columns = LEAKS[case]
    (leak,) = inferred(y, columns).findings.leaks
    assert "leak" in leak.columns
    assert set(leak.columns) <= columns.keys()
    assert leak.is_left_out == (case in ("a date", "a remark"))


HONEST = {
    "little noise": (100 * X + NOISE / 10, {}),
    "a large level": (300_000 + 5000 * X + 100 * NOISE, {"price": PRICE}),
    "a good forecast": (UNITS, {"forecast": (UNITS + NOISE / 2).round(), "price": PRICE}),
    "far groups": (1000 * (PRODUCT % 3) + NOISE, {"size": PRODUCT % 3}),
    "a shut shop": (UNITS * ~ODD, {"shut": ODD}),
    "a sharp class": (X + NOISE / 20 > 0, {}),
    "a telling category": (LOST, {"hint": np.where(LOST ^ (PRICE < 1.2), "a", "b")}),
    "ids": (LOST, {"customer": [f"c{n}" for n in random.integers(0, 1400, ROWS)]}),
    "a rare class": (X > 2.7, {"x": NOISE, "coupon": np.where(PRICE > 12, REASON, "")}),
    "rare amounts": (CLAIM, {"rare": ODD * PRICE}),
}


@pytest.mark.parametrize("case", HONEST)
def test_a_strong_feature_is_not_accused(inferred, case):
    assert inferred(*HONEST[case]).findings.leaks == ()


@pytest.mark.parametrize("auto", [None, AutoOptions()], ids=["filter", "auto"])
def test_a_copy_is_left_out_unless_it_is_asked_for(inferred, auto):
    problem = inferred(UNITS, {"sold": UNITS * 1.0}, auto)
    assert problem.keys["features"] == ["x", "product"]
    assert problem.findings.leaks[0].is_left_out
    problem = inferred(UNITS, {"sold": UNITS}, auto, features=("x", "sold"))
    assert problem.keys["features"] == ["x", "sold"]
    assert not problem.findings.leaks[0].is_left_out


@pytest.mark.parametrize(
    ("sway", "chance", "cause"),
    [
        (0 * X, None, None),
        (X / 3, None, "go by 'x'"),
        (PRODUCT % 2, None, "go by 'product'"),
        (X, "chance", None),
        (1000 * X, "chance", "only 1.0 of the 2 actions"),
    ],
    ids=range(5),
)
def test_a_log_must_have_left_its_actions_to_a_known_chance(inferred, sway, chance, cause):
    offering = (1 + np.tanh(sway / 2)) / 2
    is_offered = np.random.default_rng(1).random(ROWS) < offering
    log = {"offer": np.where(is_offered, "coupon", "nothing")}
    log |= {chance: np.where(is_offered, offering, 1 - offering)} if chance else {}
    found = inferred(PRICE, log, action="offer", propensity=chance).findings.policy_unknown
    assert cause in found if cause else found is None
