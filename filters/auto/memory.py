"""What the labels so far say about a row: those of its groups, and those of rows like it.

A *group* is a set of rows, such as a series, or a series at this time of week. Each has moving
averages of its labels, which stand in for the lags and rolling means that one would otherwise
engineer. It also averages the errors of the plainest member: yesterday's demand says little until
yesterday's weather is taken out of it. A group without labels borrows those of the group above.

A series also remembers its usual numbers, since a price matters by how far it is from the usual.

*Neighbours* are the latest rows, weighted by a kernel (1 + d)⁻⁴ of their distance d to this one.
Each field's weight in that distance is learned by the gradient of the neighbours' own error.

All of this is read when a row is forecast and travels with the forecast, so a late label teaches
the members to use memory that is as stale as it is in service.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from filters.arrays import Scalar, blocks, computed_once
from filters.auto.rows import Key, combined
from filters.auto.table import Found, Table
from filters.loops import at, put

LABEL_RATES = (1.0, 0.2, 0.02)
RESIDUAL_RATES = (1.0, 0.1)
LAST, RECENT, USUAL = range(3)
_ERROR_RATE = _NUMBER_RATE = 0.1

_TOTAL_WEIGHT = 8.0  # of all fields in the distance, at first
_BASE_WEIGHT = 1e-4  # the kernel's at d = 9: with no row nearer, neighbours say little
_LOG_WEIGHT_LIMIT = 9.0
_SLOPES_KEPT = 0.9995


class Recalled(NamedTuple):
    """The memory of each of a row's groups."""

    rows: Float[Array, " groups"]
    error: Float[Array, " groups"]  # the mean size of the served errors
    labels: Float[Array, "groups label_rates outputs"]
    residuals: Float[Array, "groups residual_rates outputs"]

    def timeless(self, base: Float[Array, " outputs"], series: bool) -> "Recalled":
        """At no time in particular: with the usual labels for the latest, but for a series' own."""
        groups = np.arange(len(self.rows))[:, None, None]
        usual = jnp.where(groups == 0, base[None, None], self.labels[:, USUAL, None])
        stays = (groups > 0) & series
        return self._replace(
            labels=jnp.where(stays, self.labels, usual),
            residuals=jnp.where(stays, self.residuals, 0.0),
        )


def memory_width(outputs: int) -> int:
    return 2 + (len(LABEL_RATES) + len(RESIDUAL_RATES)) * outputs


def recall(
    table: Table, groups: UInt32[Array, " groups"], base: Float[Array, " outputs"], series: bool
) -> Recalled:
    """The first group is all rows, and the second the series if there is one."""
    own = _unpacked(table.find(groups).values)
    known = own.rows > 0
    labels = jnp.where(known[0], own.labels[0], base[None])
    error = own.error[0]
    if series:
        # The latest labels are some other series', and say less than the usual level does.
        labels = jnp.where(known[1], own.labels[1], labels[USUAL][None])
        error = jnp.where(known[1], own.error[1], error)
    return own._replace(
        error=jnp.where(known, own.error, error),
        labels=jnp.where(known[:, None, None], own.labels, labels[None]),
    )


def remember(
    table: Table,
    groups: UInt32[Array, " groups"],
    label: Float[Array, " outputs"],
    residual: Float[Array, " outputs"],
    error: Scalar,
) -> Table:
    found = table.find(groups)
    old = _unpacked(found.values)
    rows = old.rows + 1
    rates = jnp.maximum(np.array(LABEL_RATES)[None], 1 / rows[:, None])[..., None]
    residual_rates = np.array(RESIDUAL_RATES)[None, :, None]
    new = Recalled(
        rows,
        old.error + jnp.maximum(_ERROR_RATE, 1 / rows) * (error - old.error),
        (1 - rates) * old.labels + rates * label[None, None],
        (1 - residual_rates) * old.residuals + residual_rates * residual[None, None],
    )
    values = jnp.concatenate([part.reshape(len(groups), -1) for part in new], axis=1)
    return table.written(found, values, len(groups))


def _unpacked(values: Float[Array, "groups width"]) -> Recalled:
    averages = values[:, 2:].reshape(len(values), len(LABEL_RATES) + len(RESIDUAL_RATES), -1)
    return Recalled(values[:, 0], values[:, 1], *jnp.split(averages, [len(LABEL_RATES)], axis=1))


def unusual(
    table: Table, series: Key, scores: Float[Array, " numbers"], stride: int
) -> Float[Array, " numbers"]:
    """How far standardised numbers are from those usual in a series. 0 for NaN, or a new series."""
    found, gaps = _gaps(table, series, scores, stride)
    return jnp.where(found.present[:, None], gaps, 0.0).ravel()[: len(scores)]


def accustomed(table: Table, series: Key, scores: Float[Array, " numbers"], stride: int) -> Table:
    found, gaps = _gaps(table, series, scores, stride)
    rates = jnp.where(found.present, _NUMBER_RATE, 1.0)[:, None]
    usual = found.values[:, ::stride].astype(float) + rates * gaps
    return table.written(found, usual.repeat(stride, axis=1), len(gaps))


def _gaps(
    table: Table, series: Key, scores: Array, stride: int
) -> tuple[Found, Float[Array, "slots width"]]:
    """The numbers take as many slots as they need, and there every `stride`th column."""
    width = table.values.shape[1] // stride
    # Two at least: XLA would unroll a loop over one, and then copy the table.
    rows = blocks(jnp.pad(scores, (0, max(0, 2 * width - len(scores)))), width)
    found = table.find(combined(series, np.arange(len(rows))))
    return found, jnp.nan_to_num(rows - found.values[:, ::stride].astype(float))


class Query(NamedTuple):
    """A row as a point. A category is a whole number, whose squared distance is capped at 1."""

    point: Float[Array, " fields"]
    caps: Float[Array, " fields"]
    gains: Float[Array, " fields"]  # of the weights


class Nearby(NamedTuple):
    kernel: Float[Array, " rows"]  # adds up to 1, less the weight of the base
    closeness: Float[Array, " rows"]
    age: Float[Array, " rows"]
    means: Float[Array, " values"]


class Neighbours(NamedTuple):
    """A ring of the latest rows, in float32 and with the rows last, so that loops vectorise."""

    points: Float[Array, "fields rows"]
    values: Float[Array, "values rows"]
    log_weights: Float[Array, " weights"]  # of each field, then of a row's age
    slopes: Float[Array, " weights"]  # Adagrad's sum of squares
    seen: Scalar

    @classmethod
    def empty(cls, fields: int, values: int, rows: int) -> "Neighbours":
        log_weights = np.append(np.full(fields, np.log(_TOTAL_WEIGHT / (fields + 1))), 0.0)
        points, stored = (jnp.zeros((n, rows), jnp.float32) for n in (fields, values))
        return cls(points, stored, jnp.array(log_weights), jnp.zeros(fields + 1), jnp.zeros(()))

    def near(self, query: Query, base: Float[Array, " values"], unseen: Scalar) -> Nearby:
        """The mean values of similar rows, leaving out the `unseen` latest."""
        fields, rows = self.points.shape
        weights = self._weights(query).astype(jnp.float32)
        behind = self._next - 1 - jnp.arange(rows, dtype=jnp.int32)
        age = jnp.where(behind < 0, behind + rows, behind).astype(jnp.float32)
        first = jnp.minimum(unseen, rows / 2).astype(jnp.float32)
        visible = (age >= first) & (age < self.seen.astype(jnp.float32))
        age = jnp.maximum(age - first, 0) / rows

        def add_field(field: Array, distance: Array) -> Array:
            gap = (at(self.points, field) - at(query.point, field)) ** 2
            return distance + at(weights, field) * jnp.minimum(gap, at(query.caps, field))

        # As a sum over the leading axis this would be ten times slower.
        distance = weights[-1] * age
        distance = lax.fori_loop(0, fields, add_field, distance) if fields else distance
        closeness = jnp.where(visible, 1 / (1 + distance), 0)
        # Sums are in float64: their order is the compiler's, and a replica must answer alike.
        nearness = (closeness**4).astype(float)
        total = nearness.sum() + _BASE_WEIGHT
        sums = (self.values.astype(float) * nearness[None]).sum(1)
        kernel = (nearness / total).astype(jnp.float32)
        return Nearby(kernel, closeness, age, (sums + base * _BASE_WEIGHT) / total)

    def learned(
        self,
        query: Query,
        nearby: Nearby,
        pull: Float[Array, " outputs"],
        values: Float[Array, " values"],
        rate: float,
    ) -> "Neighbours":
        """With this row added. `pull` is the slope of the log likelihood in the first means."""
        pull, means = pull.astype(jnp.float32), nearby.means.astype(jnp.float32)

        def add_output(output: Array, gain: Array) -> Array:
            return gain + at(pull, output) * (at(self.values, output) - at(means, output))

        gain = lax.fori_loop(0, len(pull), add_output, jnp.zeros_like(nearby.kernel))
        by_distance = computed_once(-gain * nearby.kernel * nearby.closeness)
        gaps = jnp.minimum((self.points - query.point[:, None]) ** 2, query.caps[:, None])
        by_weight = jnp.append((gaps * by_distance[None]).sum(1), (nearby.age * by_distance).sum())
        slope = by_weight.astype(float) * self._weights(query)
        slopes = _SLOPES_KEPT * self.slopes + slope**2
        log_weights = self.log_weights + rate * slope * lax.rsqrt(slopes + 1e-6)
        return Neighbours(
            put(self.points, self._next, query.point, axis=1),
            put(self.values, self._next, values, axis=1),
            jnp.clip(log_weights, -_LOG_WEIGHT_LIMIT, _LOG_WEIGHT_LIMIT),
            slopes,
            self.seen + 1,
        )

    def _weights(self, query: Query) -> Float[Array, " weights"]:
        return jnp.exp(self.log_weights) * jnp.append(query.gains, 1.0)

    @property
    def _next(self) -> Array:
        return (self.seen % self.points.shape[1]).astype(jnp.int32)
