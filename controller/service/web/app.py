"""The routes. docs/service.md describes them."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, ConfigDict, Field, RootModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from qloop.controller.service.web.figures import Figures
from qloop.controller.service.web.line import SILENT, Line
from qloop.controller.service.web.metrics import registry_of
from qloop.drivers.errors import QloopError

STATIC = Path(__file__).with_name("static")
FILES = {
    "page.css": (STATIC / "page.css", "text/css"),
    "charts.js": (STATIC / "charts.js", "text/javascript"),
    "page.js": (STATIC / "page.js", "text/javascript"),
    "plotly.js": (Path(str(files("plotly") / "package_data" / "plotly.min.js")), "text/javascript"),
}

Numbers = dict[Annotated[str, Field(max_length=64)], Annotated[float, Field(strict=True, allow_inf_nan=False)]]
Body = TypeVar("Body", bound=BaseModel)


class Values(RootModel[Numbers]):
    pass


class Mode(BaseModel):
    model_config = ConfigDict(extra="forbid")

    mode: str = Field(max_length=64)
    outputs: Numbers = {}


def make_app(line: Line, setup: dict[str, Any]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)  # its own documentation pages load from other sites
    figures = Figures(setup["run"])

    async def current() -> dict[str, Any]:
        if (status := await line.status()) is None:
            raise HTTPException(503, SILENT)
        return status

    async def command(name: str, **arguments: Any) -> Response:
        code, body = await line.command(name, **arguments)
        return _json(body if code == 200 else {"error": body}, code)

    @app.get("/")
    async def page() -> Response:
        return Response((STATIC / "index.html").read_bytes(), media_type="text/html")

    @app.get("/static/{name}")
    async def static(name: str) -> Response:
        if name not in FILES:
            raise HTTPException(404)
        return FileResponse(FILES[name][0], media_type=FILES[name][1])

    @app.api_route("/healthz", methods=["GET", "HEAD"])
    async def healthz() -> Response:
        status = await current()
        health = {key: status[key] for key in ("healthy", "state", "problems", "disk")}
        return _json(health, 200 if status["healthy"] else 503)

    @app.get("/metrics")
    async def metrics() -> Response:
        text = generate_latest(registry_of(await current(), setup["pid"]))
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/api/status")
    async def status() -> Response:
        return _json(await current())

    @app.get("/api/rig")
    async def rig() -> Response:
        return _json(setup["rig"])

    @app.get("/api/charts/{which}")
    async def charts(which: Literal["short", "medium", "long", "learning"]) -> Response:
        try:
            return Response(await figures.get(which), media_type="application/json")
        except QloopError as error:
            raise HTTPException(503, str(error)) from None

    @app.post("/api/mode")
    async def mode(request: Request) -> Response:
        return await command("change", **(await _body(request, Mode)).model_dump())

    @app.post("/api/setpoints")
    async def setpoints(request: Request) -> Response:
        return await command("change", setpoints=(await _body(request, Values)).root)

    @app.post("/api/outputs")
    async def outputs(request: Request) -> Response:
        return await command("change", outputs=(await _body(request, Values)).root)

    @app.post("/api/stop")
    async def stop() -> Response:
        return await command("change", mode="paused")

    @app.post("/api/clear")
    async def clear() -> Response:
        return await command("clear")

    @app.post("/api/token")
    async def token() -> Response:
        """Changes nothing. The page finds out that its token is stale now, and not when someone presses stop."""
        return _json({"valid": True})

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return _json({"error": error.detail}, error.status_code)

    @app.exception_handler(RequestValidationError)
    @app.exception_handler(ValidationError)
    async def explain(request: Request, error: ValidationError) -> Response:
        problem = error.errors()[0]
        return _json({"error": f"{'.'.join(map(str, problem['loc'])) or 'the body':.80}: {problem['msg']}"}, 422)

    return app


async def _body(request: Request, model: type[Body]) -> Body:
    """JSON, whatever the Content-Type says: `curl -d` calls it a form."""
    try:
        return model.model_validate_json(await request.body())
    except ClientDisconnect:
        raise HTTPException(400) from None


def _json(body: object, code: int = 200) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), code, media_type="application/json")
