"""HTTP to a schema registry: signing in, TLS, proxies, and waiting when it is busy."""

import http.client
import ssl
import time
from collections.abc import Callable
from functools import partial
from typing import final
from urllib.request import Request

from processor.settings.application import RegistrySettings
from producers.errors import RegistryUnavailableError, UnreachableError
from producers.transport import tokens, web

_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"
_TOO_MANY, _TRIES, _LONGEST_PAUSE = 429, 3, 60


@final
class RegistryClient:
    timeout = 10.0

    def __init__(self, settings: RegistrySettings) -> None:
        self._url, self._opener = settings.url, web.opener(web.tls(settings, "schema_registry."))
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        self._headers |= settings.headers
        self._token: Callable[[], str] | None = None
        secret = settings.password and settings.password.get_secret_value()
        if settings.token_file:
            self._token = partial(tokens.from_file, settings.token_file, "schema_registry.")
        elif settings.token_url:
            login = settings.username or "", secret or ""
            grant = tokens.Grant(settings.token_url, *login, settings.scope, settings.ssl_ca_file)
            issue = partial(tokens.from_provider, grant, prefix="schema_registry.")
            self._token = tokens.Renewed(issue, self.timeout)
        elif secret:
            self._headers |= web.basic_authorization(settings.username or "", secret)
        self.signs_in = bool(self._token or secret)

    def ask(self, path: str, body: bytes | None, most_bytes: int) -> tuple[int, bytes]:
        """The status, and the start of the answer."""
        for _ in range(_TRIES):
            status, pause, data = self._once(path, body, most_bytes)
            if status != _TOO_MANY or not pause.isdecimal():
                break
            time.sleep(min(int(pause), _LONGEST_PAUSE))
        if status in (401, 403):
            keys = "its token and `headers`" if self._token else "`username` and `password`"
            raise self.failure(f"denies access (HTTP {status}); see {keys}")
        return status, data

    def failure(self, problem: str) -> RegistryUnavailableError:
        return RegistryUnavailableError(f"the schema registry at {self._url} {problem}")

    def _once(self, path: str, body: bytes | None, most_bytes: int) -> tuple[int, str, bytes]:
        try:
            bearer = {"Authorization": f"Bearer {self._token()}"} if self._token else {}
            request = Request(f"{self._url}{path}", body, self._headers | bearer)
            with self._opener.open(request, timeout=self.timeout) as response:
                pause = response.headers.get("Retry-After", "")[:9]
                return response.status, pause, response.read(most_bytes)
        except UnreachableError as error:
            raise self.failure(f"needs a token: {error}") from None
        except (OSError, UnicodeError) as error:
            if isinstance(cause := getattr(error, "reason", error), ssl.SSLCertVerificationError):
                problem = f"has a certificate that fails the check ({cause.verify_message})"
                raise self.failure(f"{problem}; see `ssl_ca_file`") from None
            raise self.failure(f"cannot be reached: {cause}") from None
        except http.client.HTTPException as error:
            problem = f"gave a broken answer ({type(error).__name__}); it may need https://"
            raise self.failure(problem) from None
