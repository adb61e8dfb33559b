from collections import namedtuple

import jax
import numpy as np
import pytest

from processor import compute
from processor.learning import traces
from processor.learning.blueprint import Blueprint
from processor.learning.flat_program import FlatProgram
from processor.settings import StreamSettings, parse_settings
from tests.support.engines import EXACT, SALES


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(compute, "trace_store", compute.TraceStore(tmp_path, compute.sources()))
    return tmp_path


def run(factor=2.0, size=3):
    """As a new process would. Says whether the function had to be traced."""
    traced = []

    def scaled(x):
        traced.append(x)
        return {"y": factor * x}

    result = jax.jit(traces.kept(scaled, factor))(np.ones(size))
    assert result["y"].tolist() == [factor] * size
    return bool(traced)


def test_a_function_is_traced_once_for_each_identity_and_shape(folder):
    assert [run(), run(factor=3.0), run(size=4)] == [True] * 3
    assert [run(), run(factor=3.0), run(size=4)] == [False] * 3


def test_other_code_neither_reads_a_trace_nor_leaves_one_under_the_old_name(folder, monkeypatch):
    run()
    monkeypatch.setattr(compute, "sources", lambda: "upgraded")
    assert [run(size=4), run(size=4)] == [True, True]
    monkeypatch.setattr(compute, "trace_store", compute.TraceStore(folder, "upgraded"))
    assert [run(), run()] == [True, False]


def test_the_digest_follows_the_maths(tmp_path, monkeypatch):
    monkeypatch.setattr(compute, "__file__", tmp_path / "processor" / "compute.py")
    (tmp_path / "filters" / "auto").mkdir(parents=True)
    digests = set()
    for rate in (1, 2):
        (tmp_path / "filters" / "auto" / "tuning.py").write_text(f"RATE = {rate}")
        digests.add(compute.sources())
    assert len(digests) == 2


def test_a_damaged_trace_is_replaced(folder):
    run()
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert [run(), run()] == [True, False]


def test_a_folder_that_cannot_be_written_costs_only_the_tracing(folder):
    folder.rmdir()
    folder.touch()
    assert [run(), run()] == [True, True]


def test_results_that_cannot_be_stored_are_traced_each_time(folder):
    pair = namedtuple("Unknown", "first second")
    assert jax.jit(traces.kept(lambda x: pair(x, -x)))(2.0) == pair(2.0, -2.0)
    assert jax.jit(traces.kept(lambda x: pair(x, -x)))(3.0) == pair(3.0, -3.0)


def test_programs_of_one_shape_do_not_share_a_trace(folder):
    for variance in (2.0, 5.0, 2.0):
        settings = parse_settings({"streams": {"s": EXACT | {"prior_variance": variance}}})
        parts = settings.stream("s").parts()
        program = FlatProgram(parts.estimator, 2, parts.task.scoreboard)
        posterior = jax.jit(program.summarize)(program.tree(program.prior)).posterior
        assert posterior["std"] == pytest.approx(np.sqrt(variance))
    assert len([*folder.iterdir()]) == 2


def test_a_state_that_has_been_through_a_kept_trace_compiles_nothing_new(folder):
    step = jax.jit(traces.kept(lambda state: state | {"a": state["a"] + 1}), donate_argnums=0)
    in_jax = Blueprint(StreamSettings(**SALES)).program.in_jax
    state = step(in_jax({"a": np.zeros(2), "b": np.zeros(2)}))
    state = step(in_jax(state | {"b": jax.numpy.ones(2)}))  # as when a table has grown
    assert step(in_jax(state))["a"].tolist() == [3, 3]
    assert step._cache_size() == 1
