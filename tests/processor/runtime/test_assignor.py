from hypothesis import given, settings
from hypothesis import strategies as st

from producers.transport.assignor import deal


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
