import gc
import os
import secrets
from contextlib import ExitStack, suppress
from importlib.metadata import version
from urllib.request import getproxies

import pytest
from jaxtyping import config as type_checks
from jaxtyping import install_import_hook

# Before anything imports them, so that a call can check its annotations, shapes included.
# As for mypy, an int will do for a float.
CHECKER = "beartype.beartype(conf=beartype.BeartypeConf(is_pep484_tower=True))"
install_import_hook("filters", CHECKER)

from processor import compute
from processor.local.jars import BrokerUnavailableError, cached_jars, find_java
from processor.store import timers
from processor.store.tables import Table
from tests.support.brokers import GIVEN_BROKER, any_broker, skip_unless_ci

compute.configure()
# Most of the tests' time goes to compiling, and this halves it. The benchmarks run optimised code.
os.environ["XLA_FLAGS"] += " --xla_backend_optimization_level=0"
# These save 40% more. XLA refuses a flag that it does not know, so only where they were tried.
if version("jaxlib").startswith("0.10."):
    os.environ["XLA_FLAGS"] += (
        " --xla_cpu_use_fusion_emitters=false --xla_llvm_disable_expensive_passes=true"
        " --xla_cpu_parallel_codegen_split_count=1 --xla_cpu_opt_preset=FAST_COMPILE"
        " --xla_llvm_enable_alias_scope_metadata=false --xla_llvm_enable_noalias_metadata=false"
        " --xla_llvm_enable_invariant_load_metadata=false"
    )
os.environ["JAX_TRACEBACK_IN_LOCATIONS_LIMIT"] = "0"  # Each operation would carry its own.
# The brokers are too short-lived to repay Java's optimising compiler, or its check of each class.
os.environ.setdefault(
    "JAVA_TOOL_OPTIONS",
    "-XX:TieredStopAtLevel=1 -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote",
)
# What the tests fetch is on loopback, which a user's proxy cannot reach.
os.environ["no_proxy"] = ",".join([*getproxies().get("no", "").split(","), "127.0.0.1"]).strip(",")
# Every trace leaves objects that stay, and each full collection would visit them all.
gc.set_threshold(50_000, 10, 100)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """One broker for all of xdist's workers. If there is none, each test that needs it says why."""
    stack = ExitStack()
    config.add_cleanup(stack.close)
    with suppress(pytest.skip.Exception, pytest.fail.Exception):
        os.environ[GIVEN_BROKER] = stack.enter_context(any_broker())


@pytest.fixture(scope="session")
def bootstrap_servers():
    """The address of a real Kafka broker that all tests share, so none may stop it."""
    with any_broker() as address:
        yield address


@pytest.fixture
def jars():
    """For a test whose command starts a broker of its own."""
    try:
        find_java()
        return cached_jars()
    except BrokerUnavailableError as error:
        skip_unless_ci(str(error))


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """The default `state_dir` of the tests' workers and servers is not the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def cramped(monkeypatch):
    """Caches hold next to nothing, so that state has to come back from the disk."""
    roomy = Table.__init__
    monkeypatch.setattr(
        Table, "__init__", lambda own, store, kind, capacity: roomy(own, store, kind, 1)
    )
    monkeypatch.setattr(timers._Queue, "read_at_once", 2)
    monkeypatch.setattr(timers._Queue, "most_in_memory", 3)


@pytest.fixture
def unique_name():
    """A name for topics and groups that no other test, and no earlier run, has used."""
    return f"test-{secrets.token_hex(6)}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "bootstrap_servers" in item.fixturenames:
            item.add_marker(pytest.mark.kafka)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Checking annotations is a third of the time of tracing, so the library's own tests do it."""
    type_checks.update("jaxtyping_disable", not item.nodeid.startswith("tests/filters/"))
