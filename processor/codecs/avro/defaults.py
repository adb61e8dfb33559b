"""What an Avro field arrives as when its producer has not set it.

Avro writes every field. Its builders and serializers fill in the schema's default, and the bytes
keep no trace of that.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, final

import orjson

from processor.codecs.avro.reading import meaning_of
from processor.codecs.registered import Route, named
from processor.codecs.schemas import Schema


@final
class AvroDefaults:
    def __init__(self, schema: Schema, routes: Sequence[Route]) -> None:
        self._types: dict[str, Any] = {}
        for text in (*(text for _, text in schema.references), schema.text):
            self._gather(root := orjson.loads(text))
        self._found = {route: value for route in routes for value in self._along(root, route)}

    def find(self, body: bytes) -> dict[Route, Any]:
        return self._found

    def _gather(self, node: Any) -> None:
        """The named types, without their namespaces."""
        for branch in node if isinstance(node, list) else [node]:
            if isinstance(branch, dict):
                if "name" in branch:
                    self._types[str(branch["name"]).rpartition(".")[2]] = branch
                inner = [field["type"] for field in branch.get("fields", ())]
                for each in (*inner, branch.get("items"), branch.get("values")):
                    self._gather(each)

    def _branches(self, node: Any) -> Iterator[dict[str, Any]]:
        """The types that a value may have. An array stands for its items."""
        for branch in node if isinstance(node, list) else [node]:
            branch = branch if isinstance(branch, dict) else {"type": branch}
            branch = self._types.get(branch["type"].rpartition(".")[2], branch)
            yield from self._branches(branch["items"]) if branch["type"] == "array" else [branch]

    def _along(self, node: Any, route: Route) -> Iterator[Any]:
        step, rest = route[0], route[1:]
        branches = list(self._branches(node))
        may_be_null = {"type": "null"} in branches
        for branch in branches:
            fields = {field["name"]: field for field in branch.get("fields", ())}
            if branch["type"] == "map" and rest:
                yield from self._along(branch["values"], rest)
            elif (field := named(fields, step)) and rest:
                yield from self._along(field["type"], rest)
            # A record that may be null, and holds nothing else, is sent only for that field.
            elif field and not (may_be_null and len(fields) == 1):
                yield from self._default_of(field)

    def _default_of(self, field: dict[str, Any]) -> Iterator[Any]:
        if not isinstance(default := field.get("default"), str | int | float):
            return
        # Registries do not always check a default, and one that does not fit cannot be written.
        with suppress(ValueError, TypeError, StopIteration):
            kind = next(each for each in self._branches(field["type"]) if each["type"] != "null")
            raw = str(default).encode("latin-1") if kind["type"] in ("bytes", "fixed") else default
            yield meaning(raw) if (meaning := meaning_of(kind)) else raw
