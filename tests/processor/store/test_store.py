"""The local store, against plain dictionaries and through damage to its folder."""

import math
import os
import random
import resource
import shutil

import pytest

from processor.store import checkpoints, entries
from processor.store.disk import DamagedStoreError, Disk
from processor.store.store import Store
from processor.store.tables import Table
from processor.store.timers import Timers
from producers.errors import DriftlineError


class Deadlines(Table):
    """Each value is the time of its timer."""

    def __init__(self, store):
        super().__init__(store, b"deadline", 100)
        self.timers = Timers(store, "deadline", age=0)

    def encode(self, item, value):
        return entries.pack({"at": value})

    def decode(self, item, stored):
        return entries.unpack(stored).facts["at"]

    def index(self, item, value):
        self.timers.add(item, 0, value)

    def unindex(self, item, value):
        self.timers.remove(item, 0, value)


def opened(folder, identity="topic", end=10**9, **more):
    return Store(Disk(folder / "store"), identity, end, **more)


def filled(folder, sessions=3, commits=5):
    """Each opening of the folder leaves files of its own."""
    noise, offset = random.Random(0), 0
    for _ in range(sessions):
        store = opened(folder)
        for _ in range(commits):
            for _ in range(20):
                offset += 1
                store.stage(b"entry/%d" % offset, noise.randbytes(noise.choice([50, 5000])))
            store.commit(offset)
        store.disk.close()
    return offset


@pytest.mark.usefixtures("cramped")
@pytest.mark.parametrize("seed", range(4))
def test_a_table_and_its_timers_are_a_sorted_dictionary(seed, tmp_path):
    chance, table, expected, committed = random.Random(seed), Deadlines(opened(tmp_path)), {}, {}
    for step in range(1, 600):
        item, luck = b"%d" % chance.randrange(40), chance.random()
        if luck < 0.7:
            table.put(item, value := chance.choice([None, chance.randrange(-50, 50)]))
            expected = {k: v for k, v in (expected | {item: value}).items() if v is not None}
        elif luck < 0.8 and (first := table.timers.first(0)):
            table.put(first, None)
            del expected[first]
        elif luck < 0.87:
            table.flush()
            table.trim()
        elif luck < 0.9:
            table.flush()
            table.store.commit(step, every=math.inf)
        elif luck < 0.98:
            table.flush()
            table.store.commit(step)
            committed = dict(expected)
        else:  # A crash loses what was not committed.
            table.store.disk.close()
            table, expected = Deadlines(opened(tmp_path)), dict(committed)
        assert (table.get(item), table.count) == (expected.get(item), len(expected))
        assert table.timers.first(0) == min(expected, key=lambda k: (expected[k], k), default=None)
    assert dict(table.items()) == expected


def test_a_checkpoint_keeps_each_changed_entry_once_and_no_other():
    chance, store, live, then = random.Random(0), Store(), {}, {}
    for epoch in range(1, 5):
        store.epoch, then[epoch], before = epoch, dict(live), dict(store.entries())
        for _ in range(60):
            name, number = (
                b"entry/%d" % chance.randrange(100),
                chance.choice([None, chance.random()]),
            )
            store.stage(name, number and entries.pack({"number": number}))
            live = {k: v for k, v in (live | {name: number}).items() if v}
        changed = {name for name in then[epoch] if live.get(name) != then[epoch][name]}
        kept = {n for n, _ in store.entries(b"checkpoint") if n not in before}
        assert kept == {checkpoints.kept_name(epoch, name) for name in changed}
        store.commit()
    for epoch, expected in then.items():
        found = checkpoints.as_at(epoch, store, retained=())
        assert {name: entries.unpack(v).facts["number"] for name, v in found} == expected


@pytest.mark.parametrize(
    ("changes", "is_used"),
    [({}, True), ({"identity": "other"}, False), ({"end": 299}, False), ({"max_age": 0}, False)],
)
def test_a_folder_is_used_only_if_it_fits_the_changelog(tmp_path, changes, is_used):
    filled(tmp_path)
    store = opened(tmp_path, **changes)
    assert (store.offset, len([*store.entries()])) == ((300, 300) if is_used else (0, 0))


@pytest.mark.parametrize("harm", ["deleted", "emptied", "halved", "a little cut", "overwritten"])
def test_whichever_file_is_damaged_no_entry_goes_missing_in_silence(tmp_path, harm):
    filled(good := tmp_path / "good")
    expected = dict((store := opened(good)).entries())
    store.disk.close()
    for number, name in enumerate(sorted(os.listdir(good / "store.0"))):  # noqa: PTH208
        folder = tmp_path / str(number)
        shutil.copytree(good, folder)
        data = (file := folder / "store.0" / name).read_bytes()
        middle = len(data) // 2
        left = {"emptied": b"", "halved": data[:middle], "a little cut": data[:-30]}
        left["overwritten"] = data[:middle] + bytes(len(data[middle:][:64])) + data[middle + 64 :]
        file.write_bytes(left[harm]) if harm in left else file.unlink()
        store = opened(folder)
        try:
            found = dict(store.entries())
        except DamagedStoreError:
            with pytest.raises(DamagedStoreError):
                store.get(b"entry/1")
            store.disk.close()
            found = dict((store := opened(folder)).entries())
        assert found == {k: v for k, v in expected.items() if int(k[6:]) <= store.offset}, name
        store.disk.close()


def test_a_lost_write_is_noticed(tmp_path):
    store = opened(tmp_path)
    store.commit(1)
    write, store.disk.write = store.disk.write, lambda _: None
    store.commit(2)
    store.disk.write = write
    store.commit(3)
    store.disk.close()
    assert opened(tmp_path).offset == 0


def test_a_folder_that_is_in_use_is_left_to_its_owner(tmp_path):
    filled(tmp_path, sessions=1)
    owner, other = opened(tmp_path), opened(tmp_path)
    other.stage(b"entry/1", b"its own")
    other.commit(1)
    assert (owner.offset, len(owner.get(b"entry/1")) >= 50) == (100, True)


def test_a_folder_that_cannot_be_made_is_named_with_the_remedy(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DriftlineError, match=r"cannot keep state in .*file.*`state_dir`"):
        opened(tmp_path / "file")


def test_a_write_that_finds_no_room_is_a_clear_error_and_spoils_nothing(tmp_path):
    filled(tmp_path, sessions=1)
    store, limits = opened(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    store.stage(b"entry/large", os.urandom(2**21))
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        with pytest.raises(DriftlineError, match=r"cannot keep state in .*Nothing is lost"):
            store.commit(101)
        store.disk.close()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    store = opened(tmp_path)
    assert (store.offset, store.get(b"entry/large")) == (100, None)
