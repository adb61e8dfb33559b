"""Which fields are crossed: a blind choice at first, and then a search.

Each cross learns its prior variance, which rises only if its cells help to forecast later rows.
Its *strength* is the logarithm of that against the first prior, and its *merit* is what it has
lately gained in log likelihood. Every few labels, a weak cross that has done harm gives way to

- a pair of fields, drawn with a leaning to those that matter on their own;
- the difference of two fields of like size, or whether two categories are equal; or
- a strong cross with one field added or exchanged, as a tree grows from a good split.
"""

import heapq
import itertools
import random
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from filters.arrays import Scalar
from filters.auto.rows import combined, key_of
from filters.auto.scales import Scales
from filters.auto.terms import MOST_CROSSED, PAIR_BIN, Terms
from filters.auto.tuning import Tuning
from filters.auto.wiring import Wiring
from filters.loops import at, put, taken

_BINS = (0.5, 1.0, 2.0)
_PAIR_SHARE = 0.6  # of the first crosses, at most
_MOST_PAIRED = 2000  # fields, since every pair of them is looked at
_MEMORY_ODDS = 0.2  # of a field of the label memory, against any other
_TRIAL = 512  # labels for which a new cross is safe
_WEAK = -1.0  # a strength
_NEWBORN = -2.0  # Its strength is this far below the mean, or the many that fail would add noise.
_GROWN_SHARE, _COMPARED_SHARE = 0.4, 0.5  # of new crosses; the rest are plain pairs
_MOST_APART = 2.0  # numbers that are compared: in the logarithm of their spreads, and their centres
_YOUTH, _LONGEST_WAIT = 4096, 1024  # labels


class Crosses(NamedTuple):
    crossed: Int[Any, "*crosses 4"]
    bins: Float[Any, "*crosses 4"]
    shifts: Float[Any, "*crosses 4"]


class Search(NamedTuple):
    """What a new cross changes."""

    wiring: Wiring
    log_priors: Float[Array, "terms sparse"]
    slopes: Float[Array, "terms sparse"]
    merits: Float[Array, "crosses sparse"]


def first_crosses(terms: Terms, in_use: Bool[np.ndarray, " fields"], tuning: Tuning) -> Crosses:
    """Pairs of categories come first, and those with the label memory last."""
    draw, odds = random.Random(tuning.seed), _odds(terms) * in_use[: terms.text]

    def lateness(pair: tuple[int, ...]) -> float:
        kinds = (0.5 * (f in terms.memory) - 0.3 * (f >= terms.numeric) for f in pair)
        return draw.random() + sum(kinds)

    def binned(fields: Any, bins: tuple[float, ...]) -> dict[int, float]:
        return {f: draw.choice(bins) if f < terms.numeric else 1.0 for f in fields}

    fields = np.flatnonzero(odds).tolist()
    candidates = itertools.combinations(fields[-_MOST_PAIRED:], 2)
    pairs = heapq.nsmallest(int(_PAIR_SHARE * tuning.crosses), candidates, lateness)
    crosses = [binned(pair, (PAIR_BIN,)) for pair in pairs]
    while len(crosses) < tuning.crosses:
        picked = draw.choices(fields, odds[fields].tolist(), k=draw.randint(2, MOST_CROSSED))
        crosses.append(binned(picked, _BINS))

    crossed = np.full((len(crosses), MOST_CROSSED), terms.text, np.int32)
    bins = np.ones(crossed.shape)
    for index, cross in enumerate(crosses):
        crossed[index, : len(cross)], bins[index, : len(cross)] = list(cross), list(cross.values())
    return Crosses(crossed, bins, np.reshape([draw.random() for _ in bins.flat], bins.shape))


def is_due(seen: Scalar, tuning: Tuning) -> Bool[Array, ""]:
    """The search slows down with age, since each cross that fails leaves its cells in the table."""
    wait = tuning.search_every * 2 ** jnp.floor(jnp.log2(1 + seen / _YOUTH))
    return seen % jnp.minimum(jnp.round(wait), _LONGEST_WAIT) == 0


def searched(
    old: Search,
    terms: Terms,
    sizes: Float[Array, " fields"],
    scales: Scales,
    seen: Scalar,
    tuning: Tuning,
) -> Search:
    """With the worst cross replaced, if it does harm. `sizes` are of the fields' own effects."""
    wiring, prior = old.wiring.now, np.log(terms.priors[terms.crosses.start])
    is_on, log_priors = wiring.gains[terms.crosses] > 0, old.log_priors[terms.crosses]
    strengths = jnp.where(is_on, log_priors - prior, -jnp.inf).max(1)
    age = jnp.abs(seen - wiring.born)
    merits = jnp.where(is_on, old.merits, -jnp.inf).max(1)
    merits /= 1 - (1 - tuning.merit_rate) ** (age + 1)  # They start from 0.
    may_go = ((age >= _TRIAL) | ~is_on.any(1)) & (strengths < _WEAK)
    harms = jnp.where(may_go, -merits, -jnp.inf)

    seed = combined(key_of(seen), np.arange(5)[:, None])
    lots = (combined(seed, np.arange(max(terms.text, len(strengths)))[None]) + 0.5) / 2.0**32
    new, compares = _proposed(wiring, terms, strengths, sizes, scales, lots)
    crossed = new.crossed
    is_there = (wiring.crossed.sum(1) == crossed.sum()) & (wiring.crossed.min(1) == crossed.min())
    is_there &= (wiring.compares > 0) & compares  # A second one would only repeat a difference.
    goes_ahead = (harms.max() > 0) & ~is_there.any()

    def changed(array: Array, index: Array, value: Any) -> Array:
        return put(array, index, jnp.where(goes_ahead, value, at(array, index)))

    worst = harms.argmax()
    term = terms.crosses.start + worst
    has_memory = ((crossed >= terms.memory.start) & (crossed < terms.memory.stop)).any()
    wiring = wiring._replace(
        salts=changed(wiring.salts, term, combined(seed[0, 0], at(wiring.salts, term))),
        gains=changed(wiring.gains, term, (~has_memory | terms.remembers).astype(float)),
        crossed=changed(wiring.crossed, worst, crossed),
        bins=changed(wiring.bins, worst, new.bins),
        shifts=changed(wiring.shifts, worst, new.shifts),
        compares=changed(wiring.compares, worst, compares.astype(float)),
        born=changed(wiring.born, worst, seen),
    )
    return Search(
        jax.tree.map(lambda part: jnp.stack([part, part]), wiring),
        changed(old.log_priors, term, jnp.minimum(prior, log_priors.mean(0)) + _NEWBORN),
        changed(old.slopes, term, 0.0),
        changed(old.merits, worst, 0.0),
    )


def _proposed(
    wiring: Wiring,
    terms: Terms,
    strengths: Float[Array, " crosses"],
    sizes: Float[Array, " fields"],
    scales: Scales,
    lots: Float[Array, "5 lots"],
) -> tuple[Crosses, Bool[Array, ""]]:
    """One cross, drawn by these uniform `lots`, and whether it compares its first two fields."""
    odds = _odds(terms) * (taken(wiring.gains[:, -1], terms.of_field) > 0)
    odds *= 1 + sizes / ((odds * sizes).sum() / odds.sum() + 1e-300)
    field = _drawn(odds, lots[0])
    others = jnp.where(np.arange(terms.text) == field, 0.0, odds)
    alike = others * _likeness(terms, scales, field)
    kind, place = lots[1, 0], (lots[1, 1] * MOST_CROSSED).astype(int)
    is_grown = kind < _GROWN_SHARE
    compares = (kind > 1 - _COMPARED_SHARE) & (alike > 0).any()
    other = _drawn(jnp.where(compares, alike, others), lots[2])
    pair = jnp.stack([field, other, terms.text, terms.text])

    parent = _drawn(jnp.exp(jnp.minimum(strengths, 5.0)), lots[3])
    grown = jnp.where(np.arange(MOST_CROSSED) == place, field, at(wiring.crossed, parent))
    crossed = jnp.where(is_grown, grown, pair)
    compares = jnp.where(is_grown, (at(wiring.compares, parent) > 0) & (place >= 2), compares)
    widths = taken(jnp.array(_BINS), (lots[4, :MOST_CROSSED] * len(_BINS)).astype(int))
    bins = jnp.where(crossed < terms.numeric, widths, 1.0)
    return Crosses(crossed, bins, lots[4, MOST_CROSSED : 2 * MOST_CROSSED]), compares


def _odds(terms: Terms) -> Float[np.ndarray, " fields"]:
    odds = np.ones(terms.text)
    odds[terms.memory] = _MEMORY_ODDS
    if terms.columns.time:
        # Crossed with anything, the time of year would learn this week's level, and never recur.
        odds[terms.memory.start - 1] = 0.0
    return odds


def _likeness(terms: Terms, scales: Scales, field: Array) -> Float[Array, " fields"]:
    """How well each field compares with this one: two categories, or numbers of like size."""
    count, fields = terms.columns.numbers, np.arange(terms.text)
    is_given = (fields >= terms.numeric) & (fields < terms.numeric + terms.columns.categories)
    categories = jnp.asarray(is_given & at(is_given, field), float)
    if not count:
        return categories
    spread, own = scales.spread + 1e-150, jnp.minimum(field, count - 1)
    apart = jnp.abs(jnp.log(spread / at(spread, own)))
    apart += jnp.abs(scales.centre - at(scales.centre, own)) / (spread + at(spread, own))
    numbers = jnp.where((field < count) & (apart < _MOST_APART), jnp.exp(-2 * apart), 0.0)
    return categories + jnp.pad(numbers, (0, terms.text - count))


def _drawn(odds: Float[Array, " n"], lots: Array) -> Array:
    """An index, as likely as its odds: the winner of a race of exponential clocks."""
    return (odds / -jnp.log(lots[: len(odds)])).argmax()
