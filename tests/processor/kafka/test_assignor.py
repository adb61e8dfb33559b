from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from producers.transport.assignor import CopartitionAssignor, deal


def dealt(counts, members, before=None):
    readers = {
        (f"t{t}", n): sorted(members) for t, count in enumerate(counts) for n in range(count)
    }
    owners = {unit: member for member, units in (before or {}).items() for unit in units}
    shares = deal(readers, owners)
    assert sorted(unit for units in shares.values() for unit in units) == sorted(readers)
    sizes = [len(units) for units in shares.values()]
    assert max(sizes) - min(sizes) <= 1
    return shares


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.sets(st.integers(0, 5), min_size=1))
def test_shares_are_even_and_only_what_must_move_does(counts, members):
    before = dealt(counts, members)
    joined = dealt(counts, members | {9}, before)
    assert all(set(joined[member]) <= set(before[member]) for member in members)
    left = dealt(counts, members, joined)
    assert all(set(left[member]) >= set(joined[member]) for member in members)


def test_a_topic_goes_only_to_workers_that_read_it():
    readers = {("old", 0): ["a", "b"], ("new", 0): ["b"], ("new", 1): ["b"], ("new", 2): ["b"]}
    assert deal(readers, {("new", 0): "a"})["a"] == [("old", 0)]


def test_undivided_topics_go_to_one_worker_that_reads_them_all():
    counts = {"events": 3, "labels": 5, "keyed": 4}
    cluster = SimpleNamespace(partitions_for_topic=lambda topic: range(counts[topic]))
    old = CopartitionAssignor({"events": [], "keyed": []}, [], {})
    new = CopartitionAssignor({topic: [] for topic in counts}, [["events", "labels"]], {})
    members = [
        SimpleNamespace(member_id=name, metadata=assignor.metadata(counts))
        for name, assignor in {"a": old, "b": new, "c": new}.items()
    ]
    shares = {
        name: {topic: list(numbers) for topic, numbers in each.assigned_partitions}
        for name, each in old.assign(cluster, members).items()
    }
    assert (shares["b"]["events"], shares["b"]["labels"]) == ([0, 1, 2], [0, 1, 2, 3, 4])
    assert set(shares["a"]) == set(shares["c"]) == {"keyed"}


def test_a_worker_of_an_earlier_format_is_given_nothing_that_it_does_not_hold():
    counts = {"shared": 2, "keyed": 4}
    cluster = SimpleNamespace(partitions_for_topic=lambda topic: range(counts[topic]))

    def member(name, owned, **facts):
        assignor = CopartitionAssignor({topic: [] for topic in counts}, [["shared"]], facts)
        assignor.on_assignment(SimpleNamespace(partitions=lambda: owned), 1)
        return SimpleNamespace(member_id=name, metadata=assignor.metadata(counts))

    # The holder of keyed 2 and 3 has gone, and the claim of "stale" is from before it froze.
    members = [
        member("new", [("shared", 0), ("keyed", 0)], format=2),
        member("old", [("shared", 1), ("keyed", 1)]),
        member("stale", [("keyed", 0)]),
    ]
    shares = CopartitionAssignor({}, [], {}).assign(cluster, members)
    assert [len(shares["new"].partitions()), len(shares["stale"].partitions())] == [5, 0]
    assert list(map(tuple, shares["old"].partitions())) == [("keyed", 1)]
