"""An OIDC provider on loopback, whose unsigned tokens Kafka's unsecured validator takes."""

import base64
import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote_plus

SECRET = "correct horse+battery:staple"


def token_for(user, seconds=3600):
    now = time.time()
    parts = {"alg": "none"}, {"sub": user, "iat": now, "exp": now + seconds}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(f"{part.decode().rstrip('=')}." for part in encoded)


class _Endpoint(BaseHTTPRequestHandler):
    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        login = base64.b64decode(self.headers["Authorization"].removeprefix("Basic ")).decode()
        user, secret = map(unquote_plus, login.split(":"))
        self.server.forms.append(form)
        status, answer = 401, {"error": "invalid_client", "error_description": secret}
        if secret == SECRET and form["grant_type"] == "client_credentials":
            life = self.server.life
            status, answer = 200, {"access_token": token_for(user, life), "expires_in": life}
        status, answer = self.server.answer or (status, answer)
        self.send_response_only(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())


@contextlib.contextmanager
def token_provider(life=3600):
    """`forms` are the requests so far. An `answer` of a status and a body overrides its own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint) as server:
        server.life, server.forms, server.answer = life, [], None
        server.keys = {
            "security_protocol": "SASL_PLAINTEXT",
            "sasl_mechanism": "OAUTHBEARER",
            "sasl_token_url": f"http://127.0.0.1:{server.server_port}/{time.time_ns()}",
            "sasl_username": "ada",
            "sasl_password": SECRET,
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
