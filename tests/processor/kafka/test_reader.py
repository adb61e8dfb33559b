from processor.topics.reader import TopicReader
from tests.support.commands import wait_until


def test_a_missing_topic_is_waited_for_and_not_created(app):
    with TopicReader(app.settings.kafka, [app.topic], last=0) as reader:
        assert reader.poll(0.3) == []
        assert reader.missing_topics == {app.topic}
        assert app.admin.partition_counts([app.topic]) == {}
        app.send(1)
        assert [record.offset for record in wait_until(reader.poll)] == [0]
        assert not reader.missing_topics


def test_it_starts_at_the_beginning_the_end_or_the_last_few(app):
    app.send(5, keys="a")
    for last, offsets in [(None, [0, 1, 2, 3, 4]), (99, [0, 1, 2, 3, 4]), (2, [3, 4]), (0, [])]:
        with TopicReader(app.settings.kafka, [app.topic], last) as reader:
            assert [record.offset for record in reader.read_to_end()] == offsets
