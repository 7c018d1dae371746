"""Templates to responses. Every value is escaped; no template marks one as safe."""

import inspect
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, unquote

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse, StreamingResponse

from monitor.common import links
from monitor.traces.cells.jsontext import clean, to_json
from monitor.warehouse.views.evaluated import OVERALL
from monitor.web import formats
from monitor.web.assets import asset_url
from monitor.web.filters import VERDICTS
from monitor.web.series import is_guideline
from monitor.web.window import PRESETS

_NOTICE = "monitor_notice"  # a cookie, so that no link can put words on a page
_LONGEST_NOTICE = 300

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("monitor.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= dict(inspect.getmembers(formats, inspect.isfunction))
_templates.filters |= {"segment": links.segment, "to_json": to_json}
_templates.tests["guideline"] = is_guideline
_templates.globals |= {"asset_url": asset_url, "url": links.with_query}
_templates.globals |= {"OVERALL": OVERALL, "PRESETS": PRESETS, "VERDICTS": VERDICTS}


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    def here(**changes: object) -> str:
        """This page's address with some parameters changed; None removes one."""
        return links.with_query(request.scope["path"], **{**request.query_params, **changes})

    shared = {
        "path": request.scope["path"],
        "params": request.query_params,
        "here": here,
        "admitted": getattr(request.state, "admitted", False),
        "asks_for_token": bool(request.app.state.token),
        "notice": unquote(request.cookies.get(_NOTICE, "")),
    }
    response = HTMLResponse(clean(_templates.get_template(f"{template}.html").render(shared | values)), status_code)
    if shared["notice"]:
        response.delete_cookie(_NOTICE)
    return response


def see(address: str, notice: str | None = None) -> RedirectResponse:
    """A redirect to the address, whose page shows the notice once."""
    response = RedirectResponse(address, 303)
    if notice:
        response.set_cookie(_NOTICE, quote(notice[:_LONGEST_NOTICE], safe=""), max_age=60, httponly=True)
    return response


def download(pieces: Iterable[str | bytes], file_name: str, media_type: str) -> StreamingResponse:
    headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file_name, safe='')}"}
    return StreamingResponse(pieces, headers=headers, media_type=media_type)
