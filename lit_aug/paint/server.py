"""Serves the page, and nothing else."""

import contextlib
import ipaddress
import os
import signal
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request, Response

from lit_aug.core.errors import InputError
from lit_aug.paint.photos import Photos
from lit_aug.paint.routes import routes

# Not from `mimetypes`, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # or the browser's cache would keep a photograph that it was told to forget
}


def listen(host: str, port: int) -> socket.socket:
    """A socket for `serve`.

    Args:
        host: The address or name to listen on.
        port: 0 takes a free one.
    """
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else error
        raise InputError(f"cannot listen on {host}, port {port}: {reason}; choose another --port or --host") from None


def serve(photos: Photos, listener: socket.socket) -> None:
    """Print the page's address, and answer until Ctrl+C.

    Args:
        photos: Opens and keeps the photographs.
        listener: From `listen`.
    """
    host, port = listener.getsockname()[:2]
    is_local = _is_loopback(host)
    app = FastAPI(openapi_url=None)
    app.mount("/paint", routes(photos))
    files = {path.name: path for path in Path(__file__).with_name("page").iterdir() if path.suffix in _TYPES}

    @app.get("/")
    @app.get("/{name}")
    def page(name: str = "index.html") -> Response:
        if name not in files:
            return Response("Not found", 404)
        return Response(files[name].read_bytes(), media_type=_TYPES[files[name].suffix])

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        # Another site could point its own name at the loopback address, and then read the answers.
        if is_local and not _is_loopback(request.url.hostname or ""):
            return Response(f"Open this page as localhost:{port}", 403)
        response = await answer(request)
        response.headers.update(_HEADERS)
        return response

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # to end as quietly as on Ctrl+C
    if not is_local:
        print("Anyone who can reach this machine can use the page: it has no password.")
    with contextlib.suppress(KeyboardInterrupt):
        print(f"Paint at http://{f'[{host}]' if ':' in host else host}:{port}/ (Ctrl+C stops it)", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=2)).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
