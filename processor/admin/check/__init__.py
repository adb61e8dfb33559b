"""`driftline check`: what a worker would meet on this cluster, found out by looking alone.

A worker stops at its first fault. This goes on, so that one run lists all there is to mend. It asks
the worker's own code wherever that changes nothing, and so gives the worker's own words.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import chain

from processor.admin.check.cluster import Cluster
from processor.admin.check.findings import Finding, Level, Section, guarded
from processor.admin.check.streams import (
    latest_records,
    schema_registry,
    state_folder,
    stored_models,
)
from processor.engine import Engine
from processor.settings import Settings
from processor.topics.registry import Registry
from producers.errors import DriftlineError
from producers.transport import Access, Admin


def check(settings: Settings) -> Iterator[Section]:
    """Each heading with its findings, as soon as they are known."""
    if settings.schema_registry.url:
        yield "Schema registry", guarded(schema_registry(settings))
    with ExitStack() as stack:
        try:
            admin = stack.enter_context(closing(Admin(settings.kafka)))
            access = stack.enter_context(closing(Access(settings.kafka)))
            cluster = Cluster(settings, admin, access)
        except DriftlineError as error:
            yield "Cluster", [Finding(Level.FAULT, str(error))]
            return
        yield "Cluster", [*guarded(cluster.connection()), *guarded(cluster.limits())]
        yield "Permissions", guarded(cluster.permissions())
        yield "Topics", [*chain(*map(guarded, cluster.topics())), *guarded(cluster.leftovers())]
        yield "Workers", guarded(cluster.workers())
        for name in settings.streams:
            yield f"Stream {name!r}", guarded(_stream(cluster, settings.only(name), name))


def _stream(cluster: Cluster, settings: Settings, name: str) -> Iterator[Finding]:
    Engine(settings)  # It refuses some settings that the file's own rules let pass.
    yield from state_folder(settings.state_folder(name))
    registry = Registry(settings)
    yield from guarded(stored_models(cluster, settings, name))
    for topic in settings.streams[name].topics:
        yield from guarded(latest_records(cluster, settings.streams[name], topic, registry))
