import pytest

from tests.support.application import Application
from tests.support.brokers import local_broker


@pytest.fixture(scope="module")
def own_broker():
    """One that tests may stop, and that compacts and times out without delay."""
    eager = {
        "log.cleaner.backoff.ms": "100",
        "transaction.abort.timed.out.transaction.cleanup.interval.ms": "200",
    }
    with local_broker(properties=eager) as broker:
        yield broker


@pytest.fixture
def app(bootstrap_servers, unique_name, tmp_path):
    application = Application(unique_name, bootstrap_servers, tmp_path)
    yield application
    application.admin.close()


@pytest.fixture
def own_app(own_broker, unique_name, tmp_path):
    own_broker.start()
    application = Application(unique_name, own_broker.bootstrap_servers, tmp_path)
    yield application
    application.admin.close()
