"""Serves the web pages' files. They hold no data and need no token: a page calls the API with its own."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.staticfiles import StaticFiles

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; font-src data:; img-src data:; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types lit-html"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    # Names carry no hash, so a browser must ask before it reuses a file from before an upgrade.
    "Cache-Control": "no-cache",
}


def routes() -> list[BaseRoute]:
    files = StaticFiles(directory=Path(__file__).parents[1] / "web")

    async def send(request: Request, name: str) -> Response:
        response = await files.get_response(name, request.scope)
        response.headers.update(_HEADERS)
        return response

    async def home(request: Request) -> Response:
        return RedirectResponse("/ui/evaluations")

    async def asset(request: Request) -> Response:
        return await send(request, request.path_params["name"])

    async def shell(request: Request) -> Response:
        return await send(request, "index.html")

    return [
        Route("/", home),
        Route("/ui", home),
        Route("/ui/", home),
        Route("/ui/assets/{name}", asset),
        Route("/ui/{page:path}", shell),
    ]
