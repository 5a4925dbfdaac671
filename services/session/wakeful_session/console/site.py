"""Adds the console to the public port: one page for every address under `/console`, and its files."""

from pathlib import Path

from fastapi import FastAPI, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from wakeful_session.console import markdown, previews, sign_in

_STATIC = Path(__file__).with_name("static")
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "connect-src 'self'",
    "img-src 'self' data:",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, no string can ever be parsed as markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(_HEADERS)
        return response


def install(app: FastAPI) -> None:
    # Otherwise the browser would find the modules one level of imports at a time.
    preloads = "".join(
        f'<link rel="modulepreload" href="/console/static/{module.relative_to(_STATIC).as_posix()}">'
        for module in sorted(_STATIC.rglob("*.js"))
    )
    html = Path(__file__).with_name("index.html").read_text("utf-8").replace("<!-- modules -->", preloads)

    async def page() -> Response:
        return HTMLResponse(html, headers=_HEADERS)

    async def front_door() -> Response:
        return RedirectResponse("/console")

    for router in (sign_in.router, sign_in.keyless_router, markdown.router, previews.router):
        app.include_router(router)
    app.mount("/console/static", _Files(directory=_STATIC))
    for path, endpoint in {"/": front_door, "/console": page, "/console/{path:path}": page}.items():
        app.add_api_route(path, endpoint, include_in_schema=False)
    app.add_middleware(previews.Previews)
