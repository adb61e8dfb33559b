import pytest

from producers.transport import Consumer, GroupConsumer
from tests.support.commands import wait_until


@pytest.fixture
def twin(app):
    app.configure(worker_name="twin", session_timeout=3)
    with app.running() as worker:
        wait_until(lambda: worker.status.is_ready)
        yield worker


def test_of_two_workers_with_one_name_the_earlier_stops(app, twin):
    with app.running():
        app.send(10)
        assert "taken the name 'twin'" in str(twin.outcome.exception(60))
        twin.outcome = None
        app.wait_for_reports()
    app.assert_learned_once()


def test_a_worker_outlasts_the_late_join_of_a_dead_namesake(app, twin):
    dead = GroupConsumer(
        app.admin,
        app.prepare().companions,
        undivided=[],
        facts={},
        partitions=2,
        group=app.name,
        client_id=twin.id,
        instance_id="twin",
        session_timeout=3,
        max_poll_interval=300,
    )
    dead.join(lambda: None, 60)
    Consumer.close(dead)  # without leaving the group
    app.send(10)
    wait_until(lambda: twin.outcome.done() or len(app.reports()) == 10)
    assert not twin.outcome.done()
    app.assert_learned_once()
