"""The bearer tokens of OAUTHBEARER: from a file, from an OIDC provider, or signed for AWS.

A broker asks for one on each new connection, and on an old one shortly before its token expires.
Every failure here is an `UnreachableError`, which a running worker waits out. None quotes a token.
"""

import http.client
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, final
from urllib.parse import quote_plus, urlencode
from urllib.request import Request

import orjson

from producers.connection import Connection
from producers.errors import DriftlineError, UnreachableError
from producers.transport import web

log = logging.getLogger(__name__)

Issued = tuple[str, float]  # a token, and the seconds for which it is good

_LONGEST = 1 << 16
_TOKEN = re.compile(r"[A-Za-z0-9._~+/-]+=*")  # RFC 6750
_UNSTATED_LIFE = 60.0
_NO_CREDENTIALS = "found no credentials. Set AWS_PROFILE, or give this machine or pod a role"
_MSK_HOST = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")


@dataclass(frozen=True)
class Grant:
    url: str
    client: str
    secret: str = field(repr=False)
    scope: str | None
    authorities: Path | None


@final
class Renewed:
    """One token for all of a process's clients, replaced when half of its life has passed.

    If that fails, the old one serves for as long as it is good. The caller is a client's network
    thread, which also sends the heartbeats, so it then waits only briefly for the issuer.
    """

    brief_wait, pause = 2.0, 1.0

    def __init__(
        self,
        issue: Callable[[float], Issued],
        timeout: float,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._issue, self._timeout, self._clock = issue, timeout, clock
        self._lock = threading.Lock()
        self._token = self._failure = ""
        self._due = self._expiry = -math.inf

    def __call__(self) -> str:
        with self._lock:
            if self._clock() >= self._due:
                self._renew()
            if self._failure and self._clock() >= self._expiry:
                raise UnreachableError(self._failure)
            return self._token

    def _renew(self) -> None:
        now = self._clock()
        is_good = now < self._expiry
        try:
            self._token, life = self._issue(self.brief_wait if is_good else self._timeout)
            self._failure, self._due, self._expiry = "", now + life / 2, now + life
        except UnreachableError as error:
            self._failure = str(error)
            self._due = max((now + self._expiry) / 2, self._clock() + self.pause)
            if is_good:
                log.warning("Going on with the present token: %s", error)


def from_file(path: Path, prefix: str = "sasl_") -> str:
    """Read at each use, since whoever wrote it also renews it."""
    try:
        with path.open("rb") as file:
            text = file.read(_LONGEST).decode("utf-8-sig", "replace").strip()
    except OSError as error:
        raise UnreachableError(
            f"cannot use {prefix}token_file ({path}): {error.strerror}"
        ) from None
    if len(text) == _LONGEST or not _TOKEN.fullmatch(text):
        raise UnreachableError(f"{prefix}token_file ({path}) must hold one token and nothing else")
    return text


def from_provider(grant: Grant, timeout: float, prefix: str = "sasl_") -> Issued:
    """By the grant of client credentials, RFC 6749, section 4.4. The settings have that prefix."""
    url, scope, pair = grant.url, grant.scope, (grant.client, grant.secret)
    headers = web.basic_authorization(*(quote_plus(s, errors="surrogateescape") for s in pair))
    form = {"grant_type": "client_credentials"} | ({"scope": scope} if scope else {})
    request = Request(url, urlencode(form).encode(), headers | {"Accept": "application/json"})
    try:
        with web.opener(web.trusting(grant.authorities)).open(request, timeout=timeout) as response:
            status, answer = response.status, _object(response.read(_LONGEST))
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", type(error).__name__)
        raise UnreachableError(f"cannot reach {prefix}token_url ({url}): {cause}") from None
    if status == 200 and _TOKEN.fullmatch(token := str(answer.get("access_token") or "")):
        life = str(answer.get("expires_in"))
        return token, float(life) if re.fullmatch(r"\d+(\.\d*)?", life) else _UNSTATED_LIFE
    code = str(answer.get("error", ""))
    said = f"HTTP {status}, {code}" if re.fullmatch(r"[a-z_]{1,40}", code) else f"HTTP {status}"
    keys = f"{prefix}username, {prefix}password and {prefix}scope"
    suspects = keys if status in (400, 401, 403) else "it"
    raise UnreachableError(f"{prefix}token_url ({url}) gave no token ({said}). Check {suspects}")


@final
class AwsSigner:
    """With the credentials that AWS's own tools would use, which keep their own timeouts.

    They are looked up once, and renew themselves. A new lookup would assume a role under a new
    session name, and MSK refuses a connection whose principal changes.
    """

    def __init__(self, connection: Connection) -> None:
        self._region, self._credentials = _aws_region(connection.bootstrap_servers), None

    def __call__(self, timeout: float) -> Issued:
        from aws_msk_iam_sasl_signer.MSKAuthTokenProvider import (
            generate_auth_token_from_credentials_provider as signed,
        )
        from botocore.credentials import CredentialProvider

        (provider := CredentialProvider()).load = self._load
        try:
            token, expiry_ms = signed(self._region, provider)
        except AttributeError:  # The signer takes for granted that there are some.
            raise UnreachableError(f"AWS_MSK_IAM {_NO_CREDENTIALS}") from None
        except Exception as error:  # Each source of credentials has errors of its own.
            raise UnreachableError(f"cannot sign in with AWS_MSK_IAM: {error}") from None
        return token, expiry_ms / 1000 - time.time()

    def _load(self) -> Any:
        from botocore.credentials import RefreshableCredentials
        from botocore.session import Session

        # A file's keys may have been replaced, and do not renew themselves.
        if not isinstance(self._credentials, RefreshableCredentials):
            self._credentials = Session().get_credentials()
        return self._credentials


def _aws_region(servers: str) -> str:
    if named := _MSK_HOST.search(servers):
        return named[1]
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    raise DriftlineError("AWS_MSK_IAM needs AWS_REGION, since bootstrap_servers names no region")


def _object(data: bytes) -> dict[str, Any]:
    with suppress(orjson.JSONDecodeError):
        if isinstance(answer := orjson.loads(data), dict):
            return answer
    return {}
