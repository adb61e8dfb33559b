"""Simulated shops and card payments. Each step gives the messages of a stretch of their time.

Each message is one event, since every other size of message would have to be compiled for.
"""

import heapq
import math
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import Any

import numpy as np

from producers.messages import Message

_START = datetime(2024, 1, 1, tzinfo=UTC)

# What each sells on a usual day.
_PRODUCTS = {
    "milk": 180, "bread": 140, "bananas": 110, "eggs": 85, "yoghurt": 60, "coffee": 45, "beer": 70,
    "apples": 55, "cheese": 35, "ice cream": 25, "oat milk": 14, "olive oil": 9, "honey": 5,
    "batteries": 3, "candles": 1.5, "saffron": 0.4,
}  # fmt: skip
_WEEK = np.array([0.85, 0.8, 0.85, 0.95, 1.2, 1.55, 0.8])
_PLANNED_DAYS, _DISCOUNT, _DISCOUNT_DAYS = 14, 0.25, 3

PAYMENT_STEPS_A_DAY = 8
_CARDS, _MERCHANTS, _PAYMENTS_A_STEP, _THEFTS_A_STEP = 400, 40, 16, 0.15
_COUNTRIES = "DE", "FR", "NL", "ES", "US", "BR"
_MEDIAN_DELAY_DAYS, _LONGEST_DELAY_DAYS = 5.0, 20.0


def demand() -> Iterator[list[Message]]:
    """A day's sales of each product, and the discounts that are planned for two weeks later."""
    random = np.random.default_rng(0)
    usual = np.array([*_PRODUCTS.values()])
    peaks, drift = random.uniform(0, 365, len(usual)), np.zeros(len(usual))

    def discounts(day: int) -> np.ndarray:
        lots = np.random.default_rng(day // _DISCOUNT_DAYS).random(len(usual))
        return _DISCOUNT * (lots < 0.07)

    def rows(day: int, **columns: np.ndarray) -> list[dict[str, Any]]:
        date = (_START + timedelta(day)).date().isoformat()
        return [
            {
                "day": date,
                "product": name,
                **{n: values[at].item() for n, values in columns.items()},
            }
            for at, name in enumerate(_PRODUCTS)
        ]

    for day in count():
        drift = 0.99 * drift + random.normal(0, 0.012, len(usual))
        season = 0.2 * np.cos(2 * np.pi * (day - peaks) / 365)
        means = usual * _WEEK[day % 7] * np.exp(drift + season + 2 * discounts(day))
        sold = random.poisson(means * random.gamma(300, 1 / 300, len(usual)))
        planned = day + _PLANNED_DAYS
        plans = rows(planned, discount=discounts(planned))
        yield [*plans, *rows(day, discount=discounts(day), sold=sold)]


def payments() -> Iterator[list[Message]]:
    """Three hours of payments, and the chargebacks that have come meanwhile.

    A thief uses a card a few times within hours, mostly for large amounts and from abroad.
    """
    random, numbers, step = np.random.default_rng(0), count(1), 1 / PAYMENT_STEPS_A_DAY
    usual_amounts = random.lognormal(3.3, 0.6, _CARDS)
    homes = random.integers(4, size=_CARDS)
    stolen: list[tuple[float, int]] = []  # heaps by day: of cards, and of payments' ids
    chargebacks: list[tuple[float, str]] = []

    def payment(day: float, card: int, is_fraud: bool) -> dict[str, Any]:
        name, is_abroad = f"p{next(numbers)}", random.random() < (0.6 if is_fraud else 0.08)
        if is_fraud:
            delay = random.lognormal(math.log(_MEDIAN_DELAY_DAYS), 0.6)
            heapq.heappush(chargebacks, (day + min(delay, _LONGEST_DELAY_DAYS), name))
        return {
            "id": name,
            "at": _written(day),
            "card": f"c{1000 + card}",
            "merchant": f"shop-{random.integers(_MERCHANTS // 4 if is_fraud else _MERCHANTS)}",
            "country": _COUNTRIES[random.integers(len(_COUNTRIES)) if is_abroad else homes[card]],
            "amount": round(usual_amounts[card] * random.lognormal(1.1 * is_fraud, 0.6), 2),
        }

    for start in (number * step for number in count()):
        end, honest = start + step, random.poisson(_PAYMENTS_A_STEP)
        for card in random.integers(_CARDS, size=random.poisson(_THEFTS_A_STEP)).tolist():
            for wait in random.exponential(0.04, 2 + random.poisson(2)).cumsum():
                heapq.heappush(stolen, (end + wait, card))
        days, cards = random.uniform(start, end, honest), random.integers(_CARDS, size=honest)
        uses = [(day, card, False) for day, card in zip(days, cards, strict=True)]
        uses += [(day, card, True) for day, card in _due(stolen, end)]
        events = [payment(*use) for use in sorted(uses)]
        labels = [
            {"id": name, "at": _written(end), "fraud": 1} for _, name in _due(chargebacks, end)
        ]
        yield [*events, *labels]


def _due(heap: list[tuple[float, Any]], day: float) -> Iterator[tuple[float, Any]]:
    while heap and heap[0][0] < day:
        yield heapq.heappop(heap)


def _written(day: float) -> str:
    return (_START + timedelta(float(day))).isoformat(timespec="seconds")
