"""What the page asks of the server."""

import secrets
from typing import Annotated, Any

from fastapi import Body, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse

from lit_aug.core.errors import DataError, LitAugError, MissingDataError
from lit_aug.datasets import Hint
from lit_aug.paint.photos import Photo, Photos
from lit_aug.paint.tables import hints_for, read_table

MAX_BYTES = {"photo": 200_000_000, "hints": 20_000_000}  # of an upload

Row = tuple[float, float, str, float | None]  # x, y, colour and size
Rows = Annotated[list[Row], Body(embed=True)]


def routes(photos: Photos) -> FastAPI:
    """The application under `/paint`. A refusal is JSON with a `message` for the page to show.

    Args:
        photos: Opens and keeps the photographs.
    """
    app = FastAPI(openapi_url=None)
    run = secrets.token_hex(8)  # by which a browser opens the command's photograph only once

    def opened(key: str) -> Photo:
        if (photo := photos.get(key)) is None:
            raise MissingDataError("This photograph is not open.")
        return photo

    @app.exception_handler(LitAugError)
    def refuse(request: Request, error: LitAugError) -> Response:
        return JSONResponse({"message": str(error)}, 404 if isinstance(error, MissingDataError) else 400)

    @app.get("/start")
    def start() -> dict[str, Any]:
        first = photos.first and photos.first.description() | {"name": photos.first_name}
        return {"run": run, "maxBytes": MAX_BYTES, "first": first}

    # PUT, because a browser lets any other site send a POST here.
    @app.put("/photo")
    async def upload(request: Request, name: str) -> dict[str, Any]:
        contents = await _contents(request, name, MAX_BYTES["photo"])
        return (await run_in_threadpool(photos.add, contents, name)).description()

    @app.put("/hints")
    async def read(request: Request, name: str, photo: str = "", width: int = 0, height: int = 0) -> list[Row]:
        contents = await _contents(request, name, MAX_BYTES["hints"])
        hints = await run_in_threadpool(read_table, contents, name)
        if photo:
            hints = hints_for(hints, name, photo, width, height)
        return [(hint.x, hint.y, "#{:02x}{:02x}{:02x}".format(*hint.color), hint.size) for hint in hints]

    @app.get("/photo/{key}/description")
    def description(key: str) -> dict[str, Any]:
        return opened(key).description()

    @app.get("/photo/{key}/pixels")
    def pixels(key: str) -> Response:
        return Response(opened(key).pixels(), media_type="image/png")

    @app.post("/photo/{key}/preview")
    def preview(key: str, hints: Rows, box: tuple[int, int, int, int], size: tuple[int, int]) -> Response:
        return Response(opened(key).preview(_from_page(hints), box, size), media_type="image/jpeg")

    @app.post("/photo/{key}/picture")
    def picture(key: str, hints: Rows) -> Response:
        return Response(opened(key).picture(_from_page(hints)), media_type="image/png")

    return app


async def _contents(request: Request, name: str, limit: int) -> bytes:
    contents = bytearray()
    async for chunk in request.stream():
        contents += chunk
        if len(contents) > limit:
            raise DataError(f"{name} is too large: the limit is {limit // 10**6} MB")
    return bytes(contents)


def _from_page(rows: list[Row]) -> list[Hint]:
    return [Hint(x, y, color, size=size) for x, y, color, size in rows]
