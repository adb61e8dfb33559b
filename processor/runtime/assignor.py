"""How the group's leader deals partitions out to workers."""

from collections import defaultdict
from typing import Any, final

import orjson
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer.metadata import (
    ConsumerProtocolAssignment,
    ConsumerProtocolSubscription,
)

Unit = tuple[str, int]  # An input topic and one of its partitions.


@final
class ShardAssignor(AbstractPartitionAssignor):
    """Keeps a repartition topic with its input, and models where they are while balance allows.

    Of the client's own, only the range assignor does the first. It would move models needlessly,
    and give every stream of one partition to the same worker.
    """

    name = "driftline"

    def __init__(self, companions: dict[str, list[str]]) -> None:
        self._companions = companions
        self._owned: list[Unit] = []

    def metadata(self, topics: Any) -> Any:
        claim = orjson.dumps({"companions": self._companions, "owned": self._owned})
        return ConsumerProtocolSubscription(0, sorted(topics), claim)

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self._owned = [(topic, number) for topic, number in assignment.partitions()]

    def assign(self, cluster: Any, members: list[Any]) -> dict[str, Any]:
        # Workers' streams differ while a change of settings is rolled out.
        claims = {member.member_id: orjson.loads(member.metadata.user_data) for member in members}
        readers: dict[Unit, list[str]] = defaultdict(list)
        for member, claim in sorted(claims.items()):
            for topic in claim["companions"]:
                for number in cluster.partitions_for_topic(topic) or ():
                    readers[topic, number].append(member)
        owners = {tuple(unit): member for member in claims for unit in claims[member]["owned"]}
        shares = deal(readers, owners)
        return {
            member: _assignment(shares.get(member, []), claim["companions"])
            for member, claim in claims.items()
        }


def deal(readers: dict[Unit, list[str]], owners: dict[Any, str]) -> dict[str, list[Unit]]:
    """Each unit to one of its readers: its present owner, unless another has two units fewer."""
    shares: dict[str, list[Unit]] = {member: [] for group in readers.values() for member in group}
    # In this order, what one worker gives up is spread over the topics.
    units = sorted(readers, key=lambda unit: unit[::-1])
    for unit in units:
        if owners.get(unit) in readers[unit]:
            shares[owners[unit]].append(unit)
    for unit in units:
        idlest = min(readers[unit], key=lambda member: len(shares[member]))
        if owners.get(unit) not in readers[unit]:
            shares[idlest].append(unit)
    while move := _next_move(shares, readers):
        unit, giver, taker = move
        shares[giver].remove(unit)
        shares[taker].append(unit)
    return shares


def _next_move(
    shares: dict[str, list[Unit]], readers: dict[Unit, list[str]]
) -> tuple[Unit, str, str] | None:
    for giver in sorted(shares, key=lambda member: -len(shares[member])):
        for unit in reversed(shares[giver]):
            taker = min(readers[unit], key=lambda member: len(shares[member]))
            if len(shares[giver]) - len(shares[taker]) >= 2:
                return unit, giver, taker
    return None


def _assignment(units: list[Unit], companions: dict[str, list[str]]) -> Any:
    numbers = defaultdict(list)
    for topic, number in sorted(units):
        for each in (topic, *companions[topic]):
            numbers[each].append(number)
    return ConsumerProtocolAssignment(0, sorted(numbers.items()), b"")
