"""How to reach a Kafka cluster: the `[kafka]` table of a settings file."""

import difflib
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)

from producers import durations
from producers.errors import DriftlineError, UnreachableError

__all__ = ["Connection", "UnreachableError"]


_VARIABLE_PREFIX = "DRIFTLINE_KAFKA__"
_ADDRESS = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")
_PASSWORD = ("sasl_username", "sasl_password")
# The ways to sign in under each mechanism: the keys that one needs, and those that it also takes.
_WAYS: dict[str, dict[tuple[str, ...], tuple[str, ...]]] = {
    "OAUTHBEARER": {
        ("sasl_token_file",): ("sasl_extensions",),
        ("sasl_token_url", *_PASSWORD): ("sasl_scope", "sasl_extensions"),
    },
    "AWS_MSK_IAM": {(): ()},
    "GSSAPI": {(): ("sasl_service_name",)},
}


class Connection(BaseModel):
    """Where the brokers are, and how to sign in."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, hide_input_in_errors=True, use_attribute_docstrings=True
    )

    bootstrap_servers: str = "localhost:9092"
    """One or more brokers, as `host:port,host:port`."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """The protocol of the broker's listener."""
    ssl_ca_file: Path | None = None
    """PEM file of the authorities to trust, in place of the system's."""
    ssl_certificate_file: Path | None = None
    """PEM file of this client's certificate, where the broker asks for one."""
    ssl_key_file: Path | None = None
    """PEM file of that certificate's key, unless both are in one file."""
    ssl_key_password: SecretStr | None = None
    """The password of that key."""
    sasl_mechanism: Literal[
        "PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM", "GSSAPI"
    ] = "PLAIN"
    """How to sign in under the two SASL protocols."""
    sasl_username: str | None = None
    """Whom to sign in as. With `sasl_token_url`, the client id."""
    sasl_password: SecretStr | None = None
    """The password, or the client secret."""
    sasl_token_url: str | None = None
    """For OAUTHBEARER, the token endpoint of an OIDC provider."""
    sasl_scope: str | None = None
    """The scopes to ask that provider for, with spaces between."""
    sasl_token_file: Path | None = None
    """For OAUTHBEARER, a file in which something else keeps a fresh token."""
    sasl_extensions: str | None = None
    """What to send with a token, as `name=value,name=value`."""
    sasl_service_name: str | None = None
    """For GSSAPI, the first part of the brokers' principals, unless it is `kafka`."""
    replication_factor: int | None = Field(default=None, ge=1, le=32767)
    """The copies of each topic that Driftline creates. By default the broker decides."""
    connect_timeout: Annotated[float, BeforeValidator(durations.seconds)] = Field(
        default=10.0, gt=0, le=3600
    )
    """Seconds to wait for a first answer from a broker."""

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

    @field_validator("bootstrap_servers")
    @classmethod
    def _check_addresses(cls, servers: str) -> str:
        addresses = [address.strip() for address in servers.split(",")]
        for address in addresses:
            match = _ADDRESS.fullmatch(address)
            if match is None or int(match["port"] or 0) > 65535:
                raise ValueError("should be host:port, or several with commas between")
        return ",".join(addresses)

    @field_validator("sasl_token_url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        # Messages name it, so it must hold no secret.
        if url is not None and not re.fullmatch(rf"https?://{_ADDRESS.pattern}(/[!-~]*)?", url):
            raise ValueError('should be like "https://login.example/token", with no password')
        return url

    @field_validator("sasl_extensions")
    @classmethod
    def _check_extensions(cls, pairs: str | None) -> str | None:
        if pairs and not all(re.fullmatch(r" *[A-Za-z]+=[ -~]+", p) for p in pairs.split(",")):
            raise ValueError("should be name=value, or several with commas between")
        return pairs

    @model_validator(mode="after")
    def _check_security(self) -> Self:
        """Refuse what would be ignored, lest someone think a plain connection is protected."""
        given = [name for name, value in self if value is not None and name != "sasl_mechanism"]
        for family in ("ssl", "sasl"):
            keys = [name for name in given if name.startswith(family)]
            if keys and family.upper() not in self.security_protocol:
                raise ValueError(f"{keys[0]} needs a security_protocol with {family.upper()}")
        if self.ssl_key_file and not self.ssl_certificate_file:
            raise ValueError("ssl_key_file needs ssl_certificate_file")
        if self.sasl_mechanism == "AWS_MSK_IAM" and self.security_protocol != "SASL_SSL":
            raise ValueError('AWS_MSK_IAM needs security_protocol = "SASL_SSL"')
        if "SASL" in self.security_protocol:
            self._check_sign_in({k for k in given if k.startswith("sasl") and getattr(self, k)})
        elif self.sasl_mechanism in _WAYS:
            raise ValueError(f"{self.sasl_mechanism} needs a security_protocol with SASL")
        return self

    def _check_sign_in(self, given: set[str]) -> None:
        ways = _WAYS.get(self.sasl_mechanism, {_PASSWORD: ()})
        how = f"{self.security_protocol} with {self.sasl_mechanism}"
        needed = next((keys for keys in ways if given.issuperset(keys)), None)
        if needed is None:
            raise ValueError(f"{how} needs {', or else '.join(map(' and '.join, ways))}")
        for key in sorted(given.difference(needed, ways[needed])):
            beside = f" and {needed[0]}" if len(ways) > 1 else ""
            raise ValueError(f"{key} has no use under {how}{beside}")
