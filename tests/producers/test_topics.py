from contextlib import closing

import pytest

from producers.connection import Connection
from producers.errors import DriftlineError
from producers.transport import Admin


@pytest.fixture
def admin(bootstrap_servers):
    with closing(Admin(Connection(bootstrap_servers=bootstrap_servers))) as client:
        yield client


def test_a_topic_is_created_once_and_never_by_looking(admin, unique_name):
    assert admin.partition_counts([unique_name]) == {}
    assert admin.ensure_topic(unique_name, partitions=3) == 3
    assert admin.ensure_topic(unique_name, partitions=5) == 3


def test_more_replicas_than_brokers_are_refused_with_the_reason(bootstrap_servers, unique_name):
    connection = Connection(bootstrap_servers=bootstrap_servers, replication_factor=99)
    with (
        closing(Admin(connection)) as admin,
        pytest.raises(DriftlineError, match=r"cannot create .*replication factor"),
    ):
        admin.ensure_topic(unique_name)


def test_an_illegal_name_is_refused(admin):
    with pytest.raises(DriftlineError, match="cannot name a topic"):
        admin.ensure_topic("my topic")
