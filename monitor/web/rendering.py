"""Templates to responses. Every value is escaped; no template marks one as safe."""

from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse, RedirectResponse

from monitor import links
from monitor.traces.jsontext import clean, to_json
from monitor.warehouse.evaluated import OVERALL
from monitor.web import formats
from monitor.web.assets import asset_url
from monitor.web.data.window import PRESETS

_FORMATS = (
    formats.ago,
    formats.compact,
    formats.count,
    formats.counted,
    formats.dollars,
    formats.duration,
    formats.figure,
    formats.iso,
    formats.metric_title,
    formats.moment,
    formats.percent,
    links.segment,
    to_json,
)

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("monitor.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {function.__name__: function for function in _FORMATS}
_templates.globals |= {"asset_url": asset_url, "url": links.with_query, "OVERALL": OVERALL, "PRESETS": PRESETS}


def render(request: Request, template: str, status_code: int = 200, /, **values: Any) -> HTMLResponse:
    def here(**changes: object) -> str:
        """This page's address with some parameters changed; None removes one."""
        return links.with_query(request.scope["path"], **{**request.query_params, "done": None, **changes})

    shared = {"path": request.scope["path"], "params": request.query_params, "here": here}
    html = _templates.get_template(f"{template}.html").render(
        shared | values, asks_for_token=bool(request.app.state.token)
    )
    return HTMLResponse(clean(html), status_code)


def see(address: str) -> RedirectResponse:
    return RedirectResponse(address, 303)
