"""The routes. docs/service.md describes them."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, FiniteFloat, RootModel, ValidationError
from pydantic_core import to_json
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from qloop.controller.service import SCHEDULE_ACTIONS
from qloop.controller.service.web.kept import Kept
from qloop.controller.service.web.line import SILENT, Line
from qloop.controller.service.web.metrics import registry_of
from qloop.drivers.errors import QloopError, suggest

STATIC = Path(__file__).with_name("static")
FILES = {
    "page.css": (STATIC / "page.css", "text/css"),
    **{file.name: (file, "text/javascript") for file in STATIC.glob("*.js")},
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


class Replacement(BaseModel):
    """The service checks the points, and names the one that is wrong."""

    model_config = ConfigDict(extra="forbid", strict=True)

    schedule: Any = None  # points, or the text of a CSV file
    file: Base64Bytes | None = None  # or the file itself
    ramp: bool = False
    repeat: str | None = None
    within: float | None = None
    timezone: str | None = None
    keep_place: bool = False

    def arguments(self) -> dict[str, Any]:
        keys = self.model_dump(exclude={"schedule", "file"}, exclude_defaults=True)
        return {"schedule": (self.schedule or []) if self.file is None else self.file, **keys}


class Span(BaseModel):
    model_config = ConfigDict(extra="forbid")

    clock: Literal["wall", "device"] = "wall"
    start: FiniteFloat | None = None
    stop: FiniteFloat | None = None
    last: FiniteFloat | None = Field(None, gt=0)


def make_app(line: Line, setup: dict[str, Any]) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)  # its own documentation pages load from other sites
    histories, charts = Kept(_history, 0.5), Kept(_learning_charts, 3.0)

    async def current() -> dict[str, Any]:
        if (status := await line.status()) is None:
            raise HTTPException(503, SILENT)
        return status

    async def command(what: str, /, **arguments: Any) -> Response:
        return _answer(*await line.command(what, **arguments))

    async def drawn(kept: Kept, *arguments: Any) -> Response:
        try:
            return Response(await kept.get(setup["run"], *arguments), media_type="application/json")
        except QloopError as error:
            raise HTTPException(503, str(error)) from None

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

    @app.get("/api/history")
    async def history(span: Annotated[Span, Query()]) -> Response:
        return await drawn(histories, span.clock, span.start, span.stop, span.last)

    @app.get("/api/charts/learning")
    async def learning() -> Response:
        return await drawn(charts)

    @app.get("/api/forecast")
    async def forecast() -> Response:
        return _answer(*await line.shared("forecast"))

    @app.get("/api/schedules/{name}")
    async def schedule(name: str) -> Response:
        if name not in (known := setup["rig"]["setpoints"]):
            raise HTTPException(422, f"unknown setpoint {name!r:.40}; {suggest(name, known)}")
        return _answer(*await line.shared("written", name=name))

    @app.post("/api/schedules/{name}")
    async def replace(name: str, request: Request) -> Response:
        return await command("schedule", action="replace", name=name, **(await _body(request, Replacement)).arguments())

    @app.post("/api/schedules/{name}/preview")
    async def preview(name: str, request: Request) -> Response:
        return await command("preview", name=name, **(await _body(request, Replacement)).arguments())

    @app.post("/api/schedules/{name}/{action}")
    async def steer(name: str, action: str) -> Response:
        if action not in SCHEDULE_ACTIONS:
            raise HTTPException(404, f"unknown action {action!r:.40}; {suggest(action, SCHEDULE_ACTIONS)}")
        return await command("schedule", action=action, name=name)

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


def _history(*arguments: Any) -> object:
    from qloop.controller.service.history import history  # numpy and all, which the first status need not wait for

    return history(*arguments)


def _learning_charts(run: Path) -> object:
    from qloop.controller.service.charts import learning_charts

    return learning_charts(run)


async def _body(request: Request, model: type[Body]) -> Body:
    """JSON, whatever the Content-Type says: `curl -d` calls it a form."""
    try:
        return model.model_validate_json(await request.body())
    except ClientDisconnect:
        raise HTTPException(400) from None


def _answer(code: int, body: object) -> Response:
    return _json(body if code == 200 else {"error": body}, code)


def _json(body: object, code: int = 200) -> Response:
    return Response(to_json(body, inf_nan_mode="null"), code, media_type="application/json")
