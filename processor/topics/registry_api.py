"""Confluent's REST API for schemas, which Apicurio, Karapace and Redpanda also speak.

"There is no such schema" makes a dead letter, so it is believed only of a server that shows itself
to be a registry. Every other failure is a `RegistryUnavailableError`, whose message quotes nothing
that was sent. No redirect is followed, so the password goes to the `url` alone.
"""

import base64
import http.client
import re
import ssl
from collections.abc import Collection
from contextlib import closing, suppress
from typing import Any, NamedTuple, final
from urllib.parse import quote, urlsplit

import orjson

from processor.codecs.schemas import Schema, SchemaId
from processor.refusals import (
    MAX_REFERENCE_DEPTH,
    MAX_REFERENCES,
    MAX_SCHEMA_BYTES,
    Reason,
    RefusalError,
    quoted,
)
from processor.settings.application import RegistrySettings
from producers.errors import DriftlineError, RegistryUnavailableError

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_NO_SUCH_SCHEMA = 40403
_LARGEST_ID = 2**31 - 1
_LONGEST_ANSWER = 4 * MAX_SCHEMA_BYTES  # with room for escapes
_TOO_LARGE = f"is over {MAX_SCHEMA_BYTES:,} bytes, with all that it refers to"


class _Entry(NamedTuple):
    id: int | None
    type: str
    text: str
    references: list[tuple[str, str]]  # each one's name and path


@final
class RegistryApi:
    timeout = 10.0

    def __init__(self, settings: RegistrySettings) -> None:
        self._url, self._parts = settings.url, urlsplit(settings.url or "")
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        if settings.password:
            pair = f"{settings.username}:{settings.password.get_secret_value()}"
            token = base64.b64encode(pair.encode(errors="surrogateescape")).decode()
            self._headers["Authorization"] = f"Basic {token}"
        try:
            is_secure, trusted = self._parts.scheme == "https", settings.ssl_ca_file
            self._tls = ssl.create_default_context(cafile=trusted) if is_secure else None
        except OSError as error:
            problem = (
                "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise DriftlineError(f"schema_registry.ssl_ca_file: {trusted}: {problem}") from None

    def schema(self, schema_id: SchemaId, types: Collection[str]) -> Schema | None:
        """None if there is none. Of one that has none of these `types`, only its type."""
        if isinstance(schema_id, int) and schema_id > _LARGEST_ID:
            return None
        path = f"/schemas/{'ids' if isinstance(schema_id, int) else 'guids'}/{schema_id}"
        try:
            entry = self._entry(path)
            return entry and self._whole(path, entry, types)
        except RefusalError as refusal:
            return Schema("", fault=(refusal.reason, str(refusal)))

    def latest(self, subject: str, types: Collection[str]) -> tuple[int, Schema] | None:
        """The id and the schema of a subject's newest version."""
        try:
            if (entry := self._entry(_version_path(subject, "latest"))) is None:
                return None
            return int(entry.id or 0), self._whole(f"/schemas/ids/{entry.id}", entry, types)
        except RefusalError as refusal:
            raise DriftlineError(f"the schema of the subject {subject!r} {refusal}") from None

    def register(self, subject: str, schema: Schema) -> int:
        request = {"schemaType": schema.type, "schema": schema.text}
        status, answer = self._ask(_version_path(subject, "").rstrip("/"), orjson.dumps(request))
        if status != 200 or not isinstance(answer, dict) or type(answer.get("id")) is not int:
            why = f": {answer.get('message')!r:.300}" if isinstance(answer, dict) else ""
            raise self._failure(f"took no schema for the subject {subject!r} (HTTP {status}){why}")
        return answer["id"]

    def unanswered(self) -> RegistryUnavailableError:
        return self._failure("has not answered yet")

    def _whole(self, path: str, entry: _Entry, types: Collection[str]) -> Schema:
        if entry.type not in types or entry.type == "JSON":  # whose records describe themselves
            return Schema(entry.type)
        is_protobuf = entry.type == "PROTOBUF"
        texts: dict[str, str] = {}
        asked, size = set[str](), 0

        def text_of(entry: _Entry, depth: int) -> str:
            nonlocal size
            size += len(entry.text)
            if size > MAX_SCHEMA_BYTES:
                raise RefusalError(Reason.TOO_LARGE, _TOO_LARGE)
            if is_protobuf and not re.fullmatch(r"[A-Za-z0-9+/=]*", entry.text):
                raise self._failure("gives Protobuf as text and ignores format=serialized")
            for name, where in entry.references:
                if name in asked:
                    continue
                asked.add(name)
                if depth >= MAX_REFERENCE_DEPTH or len(asked) > MAX_REFERENCES:
                    limits = f"{MAX_REFERENCES}, or {MAX_REFERENCE_DEPTH} deep"
                    raise RefusalError(
                        Reason.TOO_LARGE, f"has references past the limit of {limits}"
                    )
                query = "?deleted=true" + "&format=serialized" * is_protobuf
                texts[name] = text_of(self._needed(where + query, name), depth + 1)
            return entry.text

        if is_protobuf:  # Asked only now, since a registry may refuse this format of other types.
            entry = self._needed(f"{path}?format=serialized", "its compiled form")
        return Schema(entry.type, text_of(entry, 0), tuple(texts.items()))

    def _needed(self, path: str, name: str) -> _Entry:
        if (entry := self._entry(path)) is None:
            detail = f"refers to {quoted(name)}, which the registry does not have"
            raise RefusalError(Reason.INVALID_SCHEMA, detail)
        return entry

    def _entry(self, path: str) -> _Entry | None:
        status, answer = self._ask(path)
        if status == 404:
            if not (isinstance(answer, dict) and answer.get("error_code") == _NO_SUCH_SCHEMA):
                self.require_registry()
            return None
        if status != 200:
            raise self._failure(f"answers HTTP {status}" + "; see its `url`" * (status < 429))
        if answer is ...:
            self.require_registry()
            raise RefusalError(Reason.TOO_LARGE, _TOO_LARGE)
        with suppress(TypeError, KeyError, AttributeError):
            references = [
                (str(each["name"]), _version_path(each["subject"], each["version"]))
                for each in answer.get("references") or ()
            ]
            kind = str(answer.get("schemaType") or "AVRO")
            return _Entry(answer.get("id"), kind, answer["schema"].strip(), references)
        raise self._no_registry()

    def require_registry(self) -> None:
        status, types = self._ask("/schemas/types")
        if status != 200 or not isinstance(types, list) or "AVRO" not in types:
            raise self._no_registry()

    def _ask(self, path: str, body: bytes | None = None) -> tuple[int, Any]:
        """The status, and the answer: None where it is no JSON, and `...` where it is too long."""
        where, method = self._parts.netloc, "POST" if body else "GET"
        try:
            with closing(
                http.client.HTTPSConnection(where, timeout=self.timeout, context=self._tls)
                if self._tls
                else http.client.HTTPConnection(where, timeout=self.timeout)
            ) as connection:
                connection.request(method, self._parts.path + path, body, self._headers)
                with connection.getresponse() as response:
                    status, data = response.status, response.read(_LONGEST_ANSWER)
        except ssl.SSLCertVerificationError as error:
            problem = f"has a certificate that fails the check ({error.verify_message})"
            raise self._failure(f"{problem}; see `ssl_ca_file`") from None
        except (OSError, UnicodeError) as error:
            raise self._failure(f"cannot be reached: {error}") from None
        except http.client.HTTPException as error:
            problem = f"gave a broken answer ({type(error).__name__}); it may need https://"
            raise self._failure(problem) from None
        if status in (401, 403):
            raise self._failure(f"denies access (HTTP {status}); see `username` and `password`")
        if len(data) == _LONGEST_ANSWER:
            return status, ...
        with suppress(orjson.JSONDecodeError):
            return status, orjson.loads(data)
        return status, None

    def _no_registry(self) -> RegistryUnavailableError:
        return self._failure("does not answer as a schema registry does; see its `url`")

    def _failure(self, problem: str) -> RegistryUnavailableError:
        return RegistryUnavailableError(f"the schema registry at {self._url} {problem}")


def _version_path(subject: str, version: int | str) -> str:
    return f"/subjects/{quote(subject, safe='')}/versions/{quote(str(version), safe='')}"
