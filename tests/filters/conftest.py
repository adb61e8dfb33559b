import jax
import jaxtyping
import pytest


@pytest.fixture(autouse=True)
def no_silent_broadcasting():
    """An axis of members must never be mistaken for an axis of rows."""
    with jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture
def unchecked_annotations():
    """For a test of what a user is told about an argument of the wrong type."""
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", False)
