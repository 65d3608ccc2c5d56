"""What the page asks of the server."""

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from lit_aug.core.errors import DataError, LitAugError, MissingDataError
from lit_aug.paint.photos import MAX_BYTES, Photo, Photos, Point


def routes(photos: Photos) -> FastAPI:
    """The application under `/paint`. A refusal is JSON with a `message` for the page to show.

    Args:
        photos: Opens and keeps the photographs.
    """
    app = FastAPI(openapi_url=None)

    def opened(key: str) -> Photo:
        if (photo := photos.get(key)) is None:
            raise MissingDataError("lit-aug paint was restarted. Download the hints, then reload the page.")
        return photo

    @app.exception_handler(LitAugError)
    def refuse(request: Request, error: LitAugError) -> Response:
        return JSONResponse({"message": str(error)}, 404 if isinstance(error, MissingDataError) else 400)

    @app.get("/start")
    def start() -> dict[str, Any]:
        return {"maxBytes": MAX_BYTES, "first": photos.first and photos.first.description()}

    # PUT, because a browser lets any other site send a POST here.
    @app.put("/photo")
    async def upload(request: Request, name: str) -> dict[str, Any]:
        contents = bytearray()
        async for chunk in request.stream():
            contents += chunk
            if len(contents) > MAX_BYTES:
                raise DataError(f"{name} is too large: the limit is {MAX_BYTES // 10**6} MB")
        return (await run_in_threadpool(photos.add, bytes(contents), name)).description()

    @app.post("/{key}/preview")
    def preview(key: str, hints: list[Point]) -> Response:
        return Response(opened(key).preview(hints), media_type="image/jpeg")

    @app.post("/{key}/picture")
    def picture(key: str, hints: list[Point]) -> Response:
        return Response(opened(key).picture(hints), media_type="image/png")

    return app
