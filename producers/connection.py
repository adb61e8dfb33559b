"""How to reach a Kafka cluster: the `[kafka]` table of a settings file."""

import difflib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from producers.errors import DriftlineError, UnreachableError

__all__ = ["Connection", "UnreachableError"]

_Client = TypeVar("_Client")

_VARIABLE_PREFIX = "DRIFTLINE_KAFKA__"
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")


class Connection(BaseModel):
    """Where the brokers are, and how to sign in."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    bootstrap_servers: str = Field(
        default="localhost:9092", description="One or more brokers, as `host:port,host:port`."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = Field(
        default="PLAINTEXT", description="The protocol of the broker's listener."
    )
    ssl_ca_file: Path | None = Field(
        default=None, description="PEM file of the authorities to trust, in place of the system's."
    )
    ssl_certificate_file: Path | None = Field(
        default=None,
        description="PEM file of this client's certificate, where the broker asks for one.",
    )
    ssl_key_file: Path | None = Field(
        default=None, description="PEM file of that certificate's key, unless both are in one file."
    )
    ssl_key_password: SecretStr | None = Field(
        default=None, description="The password of that key."
    )
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = Field(
        default="PLAIN", description="How to sign in under the two SASL protocols."
    )
    sasl_username: str | None = Field(default=None, description="Whom to sign in as.")
    sasl_password: SecretStr | None = Field(
        default=None, description="Best given as `DRIFTLINE_KAFKA__SASL_PASSWORD`."
    )
    replication_factor: int | None = Field(
        default=None,
        ge=1,
        le=32767,
        description="Of the topics Driftline creates; else the broker's own.",
    )
    connect_timeout: float = Field(
        default=10.0, gt=0, le=3600, description="Seconds to wait for a first answer from a broker."
    )

    @classmethod
    def from_environment(cls, bootstrap_servers: str | None = None) -> Self:
        """The connection that the `DRIFTLINE_KAFKA__*` variables describe; the argument wins."""
        values = {
            name.removeprefix(_VARIABLE_PREFIX).lower(): value
            for name, value in os.environ.items()
            if name.startswith(_VARIABLE_PREFIX) and value
        }
        for unknown in values.keys() - cls.model_fields.keys():
            nearest = difflib.get_close_matches(unknown, cls.model_fields, n=1, cutoff=0)[0]
            raise DriftlineError(
                f"{_VARIABLE_PREFIX}{unknown.upper()} is not a setting. "
                f"Did you mean {_VARIABLE_PREFIX}{nearest.upper()}?"
            )
        if bootstrap_servers is not None:
            values["bootstrap_servers"] = bootstrap_servers
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(["kafka", *map(str, first["loc"])])
            raise DriftlineError(f"{place}: {first['msg'].removeprefix('Value error, ')}") from None

    def connect(self, client_type: Callable[..., _Client], **options: Any) -> _Client:
        """A connected `KafkaProducer`, `KafkaConsumer` or `KafkaAdminClient`.

        Raises `UnreachableError`, with the likely cause, after `connect_timeout`.
        """
        from producers.transport import connecting  # Not before, since the client is slow to load.

        return connecting.connect(self, client_type, **options)

    def client_options(self) -> dict[str, Any]:
        """Keyword arguments that every kafka-python client takes. They hold the password."""
        from producers.transport import connecting

        return connecting.client_options(self)

    @field_validator("bootstrap_servers")
    @classmethod
    def _check_addresses(cls, servers: str) -> str:
        addresses = [address.strip() for address in servers.split(",")]
        for address in addresses:
            match = _ADDRESS.fullmatch(address)
            if match is None or int(match["port"] or 0) > 65535:
                raise ValueError("should be host:port, or several with commas between")
        return ",".join(addresses)

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """Refuse what would be ignored, lest someone think a plain connection is protected."""
        for family in ("ssl", "sasl"):
            given = [name for name, value in self if name.startswith(family) and value is not None]
            given = [name for name in given if name != "sasl_mechanism"]
            if given and family.upper() not in self.security_protocol:
                raise ValueError(f"{given[0]} needs a security_protocol with {family.upper()}")
        if "SASL" in self.security_protocol and not (self.sasl_username and self.sasl_password):
            raise ValueError(f"{self.security_protocol} needs sasl_username and sasl_password")
        if self.ssl_key_file and not self.ssl_certificate_file:
            raise ValueError("ssl_key_file needs ssl_certificate_file")
        return self
