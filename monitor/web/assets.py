"""The pages' styles and scripts, and plotly's script from its installed package."""

import gzip
import zlib
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response

_PLOTLY = "plotly.min.js"
_OWN = {file.name: file for file in (resources.files("monitor.web") / "static").iterdir()}
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}

router = APIRouter()


@cache
def _content(name: str) -> bytes:
    if name == _PLOTLY:
        return Path(str(metadata.distribution("plotly").locate_file(f"plotly/package_data/{name}"))).read_bytes()
    return _OWN[name].read_bytes()


@cache
def _packed(name: str) -> bytes:
    return gzip.compress(_content(name), 3)


@cache
def asset_url(name: str) -> str:
    """The file's address, which changes with its content, so that browsers may cache it for good."""
    return f"/static/{name}?v={zlib.crc32(_content(name)):x}"


@router.get("/static/{name}")
def asset(request: Request, name: str) -> Response:
    if name != _PLOTLY and name not in _OWN:
        raise HTTPException(404)
    headers = {"Cache-Control": "max-age=31536000, immutable", "Vary": "Accept-Encoding"}
    media_type = _MEDIA_TYPES[Path(name).suffix]
    if "gzip" in request.headers.get("accept-encoding", ""):
        return Response(_packed(name), headers=headers | {"Content-Encoding": "gzip"}, media_type=media_type)
    return Response(_content(name), headers=headers, media_type=media_type)
