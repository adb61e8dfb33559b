"""The two Gaussian beliefs from which the model is made, and their R-VGA update.

Both forecast a link by m = xᵀμ with variance v = xᵀΣx, and learn from the slope g and the
curvature h that `labels` gives:

    μ ← μ + Σx·g        Σ ← Σ − Σx·h·xᵀΣ

`Weights` keep the whole of Σ, which suits a few correlated columns. `Cells` keep its diagonal,
which suits millions of effects of which a row touches a few hundred. A member that has both adds
up their m and v, and gives both the same g and h: its Σ is block diagonal.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from filters.arrays import computed_once


class Projection(NamedTuple):
    mean: Float[Array, "filters outputs"]
    variance: Float[Array, " filters"]
    gain: Float[Array, "filters columns"]  # Σx


class Weights(NamedTuple):
    """Several independent linear filters. The outputs of each share a covariance."""

    mean: Float[Array, "filters outputs columns"]
    covariance: Float[Array, "filters columns columns"]

    @classmethod
    def independent(cls, mean: ArrayLike, variances: Float[np.ndarray, "..."]) -> "Weights":
        identity = jnp.eye(variances.shape[-1])[None]
        return cls(jnp.array(mean), identity * variances[:, None])

    @property
    def variances(self) -> Float[Array, "filters columns"]:
        filters, columns, _ = self.covariance.shape
        return self.covariance.reshape(filters, -1)[:, :: columns + 1]

    def project(self, x: Float[Array, "filters columns"]) -> Projection:
        x = computed_once(x)
        gain = (self.covariance * x[:, None]).sum(-1)
        variance = jnp.maximum((gain * x).sum(-1), 1e-12)
        return Projection((self.mean * x[:, None]).sum(-1), variance, gain)

    def updated(
        self,
        projection: Projection,
        gradient: Float[Array, "filters outputs"],
        curvature: Float[Array, " filters"],
    ) -> "Weights":
        # One vector times itself, so that Σ stays exactly symmetric.
        root = computed_once(projection.gain * jnp.sqrt(curvature)[:, None])
        mean = self.mean + computed_once(gradient)[..., None] * projection.gain[:, None]
        return Weights(mean, self.covariance - root[:, None] * root[..., None])

    def drifted(
        self, variances: Float[Array, "filters columns"], most: Float[ArrayLike, "filters columns"]
    ) -> "Weights":
        """The predict step. It stops at `most`, or a column that never varies would blow up."""
        room = jnp.eye(variances.shape[-1], dtype=bool)[None]
        room &= self.covariance < jnp.asarray(most)[:, None]
        added = jnp.where(room, computed_once(variances)[:, None], 0.0)
        return self._replace(covariance=self.covariance + added)


class Cells(NamedTuple):
    """The effects that one row touches.

    A cell stores only what the data said: a precision τ, and a precision-weighted mean ν for each
    output. Its term's prior variance λ is added on reading, so a change of λ reaches every cell of
    the term at once, and a cell of zeros is one that is still at its prior.
    """

    evidence: Float[Array, "entries filters parts"]  # τ, then ν
    x: Float[Array, "entries 1"]
    prior: Float[Array, "entries filters"]
    variance: Float[Array, "entries filters"]
    mean: Float[Array, "entries filters outputs"]

    @classmethod
    def read(cls, stored: Array, x: Float[Array, " entries"], prior: Array) -> "Cells":
        evidence = stored.astype(float).reshape(*prior.shape, -1)
        variance = prior / (1 + prior * evidence[..., 0])
        return cls(evidence, x[:, None], prior, variance, evidence[..., 1:] * variance[..., None])

    @property
    def effects(self) -> Float[Array, "entries filters outputs"]:
        return self.x[..., None] * self.mean

    @property
    def effect_variances(self) -> Float[Array, "entries filters"]:
        return self.x**2 * self.variance

    def updated(
        self,
        gradient: Float[Array, "filters outputs"],
        curvature: Float[Array, " filters"],
        keeps: Float[ArrayLike, " filters"],
    ) -> Float[Array, "entries stored"]:
        """What to store. Keeping less than all of the old evidence is the predict step."""
        # The other cells' variance is noise to this one, but its own is not.
        own_share = jnp.minimum(self.effect_variances * curvature[None], 1 - 1e-9)
        weight = self.x / (1 - own_share)
        precision = (weight * self.x * curvature[None])[..., None]
        shift = precision * self.mean + weight[..., None] * gradient[None]
        news = jnp.concatenate([precision, shift], axis=-1)
        return (jnp.asarray(keeps)[None, :, None] * self.evidence + news).reshape(len(news), -1)

    def prior_slopes(
        self, gradient: Float[Array, "filters outputs"]
    ) -> Float[Array, "entries filters"]:
        """Of the log predictive density in log λ, through the forecast's mean."""
        return (self.effects * gradient[None]).sum(-1) * self.variance / self.prior

    def gains(
        self, gradient: Float[Array, "filters outputs"], curvature: Float[Array, " filters"]
    ) -> Float[Array, "entries filters"]:
        """By how many nats the forecast would have been worse without each, to second order."""
        effects = self.effects
        return (effects * (gradient[None] + effects * curvature[None, :, None] / 2)).sum(-1)
