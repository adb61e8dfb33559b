"""The token, for a browser: a form in place of the page, and then a cookie.

The form stands at the address that was asked for, so a shared address survives it. The cookie is
its own expiry, signed with a key made from the token. It therefore outlasts a restart, ends when
the token changes, and does not hold the token.
"""

import hashlib
import hmac
import time
from pathlib import Path
from typing import final
from urllib.parse import parse_qs

from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from processor.http.access import Access
from processor.http.gate import Gate, TurnedAwayError
from processor.http.server import text

_PUBLIC = ("/healthz", "/style.css", "/icon.svg")
_PAGES = ("/", "/index.html")
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


@final
class SignIn:
    """Stands before the `app`, if there is a token."""

    session_seconds = 7 * 86_400

    def __init__(self, app: ASGIApp, access: Access, gate: Gate) -> None:
        self._app, self._access, self._gate = app, access, gate
        # Slow to make, so that a stolen cookie is little help in guessing a weak token.
        self._key = hashlib.scrypt(access.token or b"", salt=b"dashboard", n=2**14, r=8, p=1)
        self._form = Path(__file__).with_name("sign_in.html").read_text("utf-8")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        instead = await self._instead(Request(scope, receive)) if scope["type"] == "http" else None
        await (instead or self._app)(scope, receive, send)

    async def _instead(self, request: Request) -> Response | None:
        path = request.scope["path"]
        if path in _PUBLIC:
            return None
        if not self._access.token_holds_for(request):
            return text("Open it as localhost, or set your own DRIFTLINE_HTTP__TOKEN.", 400)
        if request.method == "POST" and path in _PAGES:
            return await self._sign_in(request)
        if self._access.has_bearer(request) or self._has_session(request):
            return None
        if path in _PAGES:
            return HTMLResponse(self._form, 401, _CHALLENGE)
        refusal = text("Sign in, or send the header 'Authorization: Bearer TOKEN'.", 401)
        refusal.headers.update(_CHALLENGE)
        return refusal

    async def _sign_in(self, request: Request) -> Response:
        try:
            form = (await self._gate.body(request)).decode("latin-1")
        except TurnedAwayError as error:
            return text(str(error), error.status)
        given = parse_qs(form, encoding="latin-1").get("token", [""])[0]
        if not self._access.accepts(request, given.encode("latin-1")):
            return HTMLResponse(self._form.replace(" hidden>", ">"), 401, _CHALLENGE)
        # Relative, so that it also holds under a proxy's prefix.
        query = request.scope["query_string"].decode("latin-1")
        response = RedirectResponse(f"./?{query}".removesuffix("?"), 303)
        response.set_cookie(
            _cookie_name(request),
            self._session(str(int(time.time()) + self.session_seconds)),
            self.session_seconds,
            httponly=True,
            samesite="lax",  # so that a link from elsewhere opens. No route changes anything.
            secure=request.headers.get("origin", "").startswith("https:"),
        )
        return response

    def _has_session(self, request: Request) -> bool:
        given = request.cookies.get(_cookie_name(request), "")
        expiry = given.partition(".")[0]
        is_signed = hmac.compare_digest(given.encode(), self._session(expiry).encode())
        return is_signed and int(expiry) > time.time()

    def _session(self, expiry: str) -> str:
        return f"{expiry}.{hmac.digest(self._key, expiry.encode(), 'sha256').hex()}"


def _cookie_name(request: Request) -> str:
    """Browsers share cookies among a host's ports, where other dashboards may be."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"driftline-{port}" if port.isdecimal() else "driftline"
