"""TLS for brokers, registries and token providers alike, and HTTP for the last two."""

import base64
import ssl
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from producers.errors import DriftlineError


def trusting(authorities: Path | None, prefix: str = "") -> ssl.SSLContext:
    """Not Python's default one, which from 3.13 refuses many a company's own authority."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    with _reading(f"{prefix}ssl_ca_file", authorities):
        if authorities is None:
            context.load_default_certs()
        else:
            context.load_verify_locations(authorities)
    return context


def tls(settings: Any, prefix: str = "") -> ssl.SSLContext:
    """By the four `ssl_` keys. Errors name them with the `prefix`."""
    context = trusting(settings.ssl_ca_file, prefix)
    if (certificate := settings.ssl_certificate_file) is not None:
        # With no password at all, OpenSSL would prompt for one on the terminal.
        secret = settings.ssl_key_password
        password = secret.get_secret_value() if secret else ""
        with _reading(f"{prefix}ssl_certificate_file or its key", certificate):
            context.load_cert_chain(certificate, settings.ssl_key_file, password)
    return context


def opener(context: ssl.SSLContext) -> urllib.request.OpenerDirector:
    """It follows no redirect and takes only TLS through a proxy, so no one else sees a secret."""
    proxies = {key: url for key, url in urllib.request.getproxies().items() if key == "https"}
    director = urllib.request.OpenerDirector()
    director.add_handler(urllib.request.ProxyHandler(proxies))
    director.add_handler(urllib.request.HTTPHandler())
    director.add_handler(urllib.request.HTTPSHandler(context=context))
    return director


def basic_authorization(user: str, password: str) -> dict[str, str]:
    pair = f"{user}:{password}".encode(errors="surrogateescape")
    return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}


@contextmanager
def _reading(setting: str, path: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DriftlineError(f"cannot use {setting} ({path}): {error.strerror}") from None
