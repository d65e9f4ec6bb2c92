"""The files that come with the console."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse

from reach_console import api
from reach_console.rendering import STATIC
from reach_console.site import CurrentSite

router = APIRouter()


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if not (STATIC / name).is_file():
        raise HTTPException(404)
    return FileResponse(STATIC / name, headers={"Cache-Control": "max-age=31536000, immutable"})


@router.get("/openapi.json")
async def openapi(request: Request, site: CurrentSite) -> Response:
    return api.describe(request.app, site.settings.prefix)
