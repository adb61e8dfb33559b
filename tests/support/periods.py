"""Streams with a `period`, their sales, and ways to read their outputs."""

from datetime import date, timedelta

import numpy as np

DAILY = {"task": "count", "time": "day", "series": "item", "period": "1d", "horizon": 14}
DAILY |= {"quantiles": [0.1, 0.5, 0.9], "features": ["discount"]}
LOG = DAILY | {"aggregate": "sum"}


def day(number):
    return (date(2020, 1, 1) + timedelta(int(number))).isoformat()


def sale(at, y=1, item="milk", **more):
    return {"day": at if isinstance(at, str) else day(at), "item": item, "y": y} | more


def of_type(kind, outputs):
    return [output for output in outputs if output["type"] == kind]


def origins(outputs):
    return [(each["series"], each["origin"][:10]) for each in of_type("forecast", outputs)]


def values(outputs):
    return [report["last_row"]["label"] for report in of_type("report", outputs)]


def means(forecast):
    return np.array([step["mean"] for step in forecast["steps"]])


def latest(driver, series="milk", **more):
    driver.commit()
    return driver.replica().forecast(series, more.get("key"), more.get("horizon"))


def promoted(driver, days=150, items=8):
    random, rows = np.random.default_rng(0), []
    for at, item in np.ndindex(days, items):
        discount = int(random.choice([0, 0, 0, 30]))
        rate = 10 * 2**item * (1 + discount / 30) * (1.5 if at % 7 == 3 else 1)
        rows.append(sale(at, int(random.poisson(rate)), item, discount=discount))
    return driver.send(*rows)
