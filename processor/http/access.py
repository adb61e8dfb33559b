"""Who may see what a server has: the one check of tokens and host names.

Loopback keeps other machines out, but not other web sites. A site can point its own name at
127.0.0.1 and then read the answers (DNS rebinding), so without a secret token a request must come
under one of the server's own names.
"""

import hmac
import ipaddress
import logging
import socket
from contextlib import suppress
from typing import final

from starlette.requests import Request

from processor.settings.application import HttpSettings
from producers.errors import DriftlineError

log = logging.getLogger(__name__)

# That of docker-compose.yml, whose ports are published on loopback. Any web site may know it.
_DEMO_TOKEN = b"demo"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_PRIVATE_DOMAINS = (".localhost", ".localdomain", ".internal", ".cluster.local", ".svc")


@final
class Access:
    def __init__(self, settings: HttpSettings, listener: socket.socket) -> None:
        self.token = settings.token.get_secret_value().encode() if settings.token else None
        self._address = listener.getsockname()[0]
        self._is_loopback = ipaddress.ip_address(self._address).is_loopback

    def require_protection(self) -> None:
        if not (self.token or self._is_loopback):
            raise DriftlineError(
                f"other machines can reach {self._address}, so it needs `token` under [http]. "
                "Give it as DRIFTLINE_HTTP__TOKEN"
            )
        if self.token == _DEMO_TOKEN:
            log.warning(
                "The token is the default of docker-compose.yml, which everybody knows. Set your "
                "own DRIFTLINE_HTTP__TOKEN before other machines can reach this port."
            )

    @property
    def hosts(self) -> list[str]:
        """The Host headers to answer at all. Behind a secret token, any proxy's will do."""
        own = f"[{self._address}]" if ":" in self._address else self._address
        return ["*"] if self.token else ["localhost", own]

    def token_holds_for(self, request: Request) -> bool:
        return self.token != _DEMO_TOKEN or _host(request) in _LOOPBACK_NAMES

    def accepts(self, request: Request, given: bytes) -> bool:
        is_right = self.token is not None and hmac.compare_digest(given.strip(), self.token)
        return is_right and self.token_holds_for(request)

    def has_bearer(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        return self.accepts(request, given.encode("latin-1")) and scheme.lower() == "bearer"

    def may_scrape(self, request: Request) -> bool:
        """Metrics name streams and features. Scrapers have no token, and names of their own."""
        is_open = not self._is_loopback and self.token != _DEMO_TOKEN
        return is_open or _is_no_web_site(_host(request)) or self.has_bearer(request)


def _host(request: Request) -> str:
    host = request.headers.get("host", "").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_no_web_site(host: str) -> bool:
    with suppress(ValueError):
        ipaddress.ip_address(host)
        return True
    return (
        "." not in host or host.endswith(_PRIVATE_DOMAINS) or host == socket.gethostname().lower()
    )
