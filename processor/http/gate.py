"""What a request must get past before a model sees it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import final

from starlette.requests import ClientDisconnect, Request

from processor.http.access import Access
from processor.settings.application import HttpSettings


class TurnedAwayError(Exception):
    """Its `reason` and `detail` are the body of the response, as a refusal's are."""

    def __init__(self, status: int, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.reason = status, reason


@final
class Gate:
    """For one event loop, so that counting needs no lock."""

    seconds_for_body = 10.0  # or a few slow clients could take every place

    def __init__(self, settings: HttpSettings, access: Access) -> None:
        self._settings, self._access, self._inside = settings, access, 0

    @contextmanager
    def admitting(self, request: Request) -> Iterator[None]:
        self._identify(request)
        if self._inside >= self._settings.max_requests:
            detail = f"{self._inside:,} requests are under way already; see `max_requests`"
            raise TurnedAwayError(429, "too_many_requests", detail)
        self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1

    async def body(self, request: Request) -> bytes:
        body = bytearray()
        self._require_room(int(request.headers.get("content-length", 0)))
        try:
            async with asyncio.timeout(self.seconds_for_body):
                async for piece in request.stream():
                    body += piece
                    self._require_room(len(body))
        except (TimeoutError, ClientDisconnect):
            detail = f"the body did not arrive within {self.seconds_for_body:g} s"
            raise TurnedAwayError(408, "timeout", detail) from None
        return bytes(body)

    def _identify(self, request: Request) -> None:
        if not self._access.token_holds_for(request):
            detail = "ask it as localhost, or set your own DRIFTLINE_HTTP__TOKEN"
            raise TurnedAwayError(403, "forbidden", detail)
        if self._access.token:
            if not self._access.has_bearer(request):
                detail = "send the `token` of [http] as the header 'Authorization: Bearer TOKEN'"
                raise TurnedAwayError(401, "unauthorized", detail)
        elif "origin" in request.headers:  # Any web site can have a browser post to loopback.
            raise TurnedAwayError(403, "forbidden", "a web page may ask only with a `token`")

    def _require_room(self, size: int) -> None:
        if size > (limit := self._settings.max_body_bytes):
            detail = f"the body has over {limit:,} bytes; see `max_body_bytes`"
            raise TurnedAwayError(413, "too_large", detail)
