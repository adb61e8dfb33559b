"""How a group's partitions are shared among its members."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, final

import orjson
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer import metadata as protocol

Unit = tuple[str, int]  # An input topic and one of its partitions.
Shares = dict[str, list[Unit]]  # By member.


@final
class CopartitionAssignor(AbstractPartitionAssignor):
    """Keeps a repartition topic with its input, and models where they are while balance allows.

    Of the client's own, only the range assignor does the first. It would move models needlessly,
    and give every stream of one partition to the same worker. All the partitions of the topics in
    one `undivided` group count as a single unit.

    A member whose fact `format` is behind another's could not read what that one stores. So during
    an upgrade it may keep what it has, and is given nothing else.
    """

    name = "driftline"

    def __init__(
        self,
        companions: dict[str, list[str]],
        undivided: Sequence[Sequence[str]],
        facts: Mapping[str, Any],
    ) -> None:
        self._companions, self._undivided = companions, undivided
        self._facts = facts
        self._owned: list[Unit] = []

    def metadata(self, topics: Any) -> Any:
        claim = orjson.dumps(
            {
                "companions": self._companions,
                "undivided": self._undivided,
                "owned": self._owned,
                **self._facts,
            }
        )
        return protocol.ConsumerProtocolSubscription(0, sorted(topics), claim)

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self._owned = [(topic, number) for topic, number in assignment.partitions()]

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        # Workers' streams differ while a change of settings is rolled out.
        claims = {member.member_id: orjson.loads(member.metadata.user_data) for member in members}
        groups = linked(group for claim in claims.values() for group in claim.get("undivided", ()))
        heads = {topic: (min(group), 0) for group in groups for topic in group}
        read: dict[Unit, dict[str, list[Unit]]] = defaultdict(lambda: defaultdict(list))
        for member, claim in sorted(claims.items()):
            for topic in claim["companions"]:
                for number in cluster.partitions_for_topic(topic) or ():
                    read[heads.get(topic, (topic, number))][member].append((topic, number))
        formats = {member: claim.get("format", 1) for member, claim in claims.items()}
        # Of two claims to one partition, that of the later format stands.
        ranked = sorted(claims, key=formats.__getitem__)
        holders = {(t, n): member for member in ranked for t, n in claims[member]["owned"]}
        owners = {heads.get(part[0], part): member for part, member in holders.items()}
        readers = {unit: _fit_to_read(by, formats, holders) for unit, by in read.items()}
        shares = deal(readers, owners)
        return {
            member: _assignment(
                [part for unit in shares.get(member, ()) for part in read[unit][member]],
                claim["companions"],
            )
            for member, claim in claims.items()
        }


def _fit_to_read(parts: Shares, formats: dict[str, int], holders: dict[Unit, str]) -> list[str]:
    """`parts` are the partitions of one unit that each member subscribes to."""
    whole = [member for member in parts if len(parts[member]) == max(map(len, parts.values()))]
    latest = max(formats[member] for member in whole)
    return [m for m in whole if formats[m] == latest or {*map(holders.get, parts[m])} == {m}]


def deal(readers: dict[Unit, list[str]], owners: dict[Any, str]) -> Shares:
    """Each unit to one of its readers: its present owner, unless another has two units fewer."""
    shares: Shares = {member: [] for group in readers.values() for member in group}
    # In this order, what one worker gives up is spread over the topics.
    units = sorted(readers, key=lambda unit: unit[::-1])
    for unit in units:
        if owners.get(unit) in readers[unit]:
            shares[owners[unit]].append(unit)
    for unit in units:
        idlest = min(readers[unit], key=lambda member: len(shares[member]))
        if owners.get(unit) not in readers[unit]:
            shares[idlest].append(unit)
    while move := next(_moves(shares, readers), None):
        unit, giver, taker = move
        shares[giver].remove(unit)
        shares[taker].append(unit)
    return shares


def _moves(shares: Shares, readers: dict[Unit, list[str]]) -> Iterator[tuple[Unit, str, str]]:
    for giver in sorted(shares, key=lambda member: -len(shares[member])):
        for unit in reversed(shares[giver]):
            taker = min(readers[unit], key=lambda member: len(shares[member]))
            if len(shares[giver]) - len(shares[taker]) >= 2:
                yield unit, giver, taker


def _assignment(units: list[Unit], companions: dict[str, list[str]]) -> Any:
    numbers = defaultdict(list)
    for topic, number in sorted(units):
        for each in (topic, *companions[topic]):
            numbers[each].append(number)
    return protocol.ConsumerProtocolAssignment(0, sorted(numbers.items()), b"")


def linked(groups: Iterable[Iterable[str]]) -> list[set[str]]:
    """The groups, with any that overlap made one."""
    found: list[set[str]] = []
    for group in map(set, groups):
        overlapping = [other for other in found if other & group]
        found = [other for other in found if not other & group] + [group.union(*overlapping)]
    return found
