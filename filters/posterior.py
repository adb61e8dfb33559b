"""A bank of beliefs, summarised for people.

The members' beliefs are in the model's units. Each is taken back to the user's, and the variance
of their mixture counts their disagreement as well as their own doubt.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from filters.arrays import Parameters, PerMember, Scalar, apply
from filters.beliefs import AbstractBelief
from filters.models import Linear, Rescaling
from filters.updates import project


class Posterior(NamedTuple):
    """The parameters' means and standard deviations, and the settings in force."""

    mean: Parameters
    std: Parameters
    q: Scalar
    noise_variance: Scalar


def coefficients(
    model: Linear,
    beliefs: AbstractBelief,
    weights: PerMember,
    inputs: Rescaling,
    outputs: Rescaling,
) -> tuple[Parameters, Parameters]:
    """The mixture's mean and standard deviation of each coefficient, in the user's units.

    Data say nothing of what all classes share, so several are each measured from their average.
    """
    classes = model.outputs

    def of_member(belief: AbstractBelief) -> tuple[Parameters, Parameters]:
        means = model.rescaled(belief.mean, inputs, outputs).reshape(classes, -1)
        variances = belief.variances().reshape(classes, -1)
        if classes > 1:
            means -= means.mean(0, keepdims=True)
            variances = _from_average(variances, belief.covariances_with_average(classes))
        variances = variances[:, : model.features] / inputs.stretch[None] ** 2
        if model.intercept:
            # The user's intercept is the output where all of the user's features are 0.
            at_zero = project(belief, model, inputs.inverse().shift[None]).covariance[0]
            intercepts = jnp.diagonal(at_zero)
            if classes > 1:
                intercepts = _from_average(intercepts, at_zero.mean(1))
            variances = jnp.column_stack([variances, intercepts])
        variances *= outputs.stretch[:, None] ** 2
        return means.ravel(), variances.ravel()

    means, variances = jax.vmap(of_member, out_axes=1)(beliefs)
    mean = apply(means, weights)
    return mean, jnp.sqrt(apply(variances + (means - mean[:, None]) ** 2, weights))


def leading_weights(beliefs: AbstractBelief, weights: PerMember) -> tuple[Parameters, Parameters]:
    """The leading member's alone, since an average of networks' weights means nothing."""
    leader = jnp.argmax(weights)
    variances = jax.vmap(lambda belief: belief.variances())(beliefs)
    return beliefs.mean[leader], jnp.sqrt(variances[leader])


def _from_average(variances: Array, covariances: Array) -> Array:
    """Var(θ − θ̄) along the first axis, from Var(θ) and Cov(θ, θ̄)."""
    return jnp.maximum(variances - 2 * covariances + covariances.mean(0, keepdims=True), 0.0)
