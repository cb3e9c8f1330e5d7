"""The OpenAPI document, and its page, whose scripts are served from here."""

from importlib.resources import files
from inspect import Parameter, Signature
from typing import Annotated, Any

from fastapi import FastAPI, Path, Query, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.openapi.utils import get_openapi
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.routing import APIRoute
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST

from hedgerow.api.routes import ROUTES, Route
from hedgerow.contract.answers import Problem
from hedgerow.contract.export import FORMAT

PROBLEM = "application/problem+json"
MEDIA_TYPES = {
    "json": "application/json",
    "csv": "text/csv",
    "parquet": "application/vnd.apache.parquet",
    "hubverse": "text/csv",
    "hubverse-parquet": "application/vnd.apache.parquet",
    "prometheus": CONTENT_TYPE_LATEST,
}
_PROBLEM = {"content": {PROBLEM: {"schema": {"$ref": "#/components/schemas/Problem"}}}}
_PROBLEMS = {
    "4XX": {"description": "Refused, with what to change. Nothing was applied.", **_PROBLEM},
    "503": {"description": "Unavailable. It may have been applied: retry with the same ids.", **_PROBLEM},
}
_KEY = {"series": "oslo", "time": "2027-01-02"}
_PAST = "time,ann,bob,cy,outcome\n2027-02-01,1,0,0,0\n2027-02-02,1,1,0,1\n2027-02-03,0,1,1,1\n"
_SNOW = {"task": "vote", "experts": ["ann", "bob"]}
_EXAMPLES = {
    "combine_forecasts": [{**_KEY, "cutoff": "2027-01-01", "ets": 10, "gbm": 12}],
    "tell_outcomes": [{**_KEY, "outcome": 10.5}],
    "import_session": {
        "format": FORMAT,
        "version": 2,
        "session": {"id": "snow", "spec": {**_SNOW, "seed": 1}, "request": _SNOW, "created_at": 1, "updated_at": 1},
        "rounds": [],
    },
}


def add_docs(app: FastAPI) -> None:
    def document() -> dict[str, Any]:
        app.openapi_schema = app.openapi_schema or _document(app)
        return app.openapi_schema

    async def page(_: Request) -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title=app.title,
            swagger_js_url="static/swagger/swagger-ui-bundle.js",
            swagger_css_url="static/swagger/swagger-ui.css",
            swagger_favicon_url="static/swagger/favicon-32x32.png",
            swagger_ui_parameters={"validatorUrl": None},
        )

    app.openapi = document  # type: ignore[method-assign]
    app.add_route("/docs", page, include_in_schema=False)
    app.mount("/static/swagger", StaticFiles(directory=str(files("fastapi_swagger.resources"))))


def _document(app: FastAPI) -> dict[str, Any]:
    """FastAPI's own document, with our problem answers in place of its validation errors, and the key."""
    routes = [_described(route) for routes in ROUTES.values() for route in routes]
    document = get_openapi(
        title=app.title,
        version=app.version,
        summary="Prediction with expert advice. Create the session `rain`, and the other examples work on it.",
        routes=routes,
        tags=[{"name": name} for name in ("sessions", "rounds", "panels", "history", "status")],
    )
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] |= _PROBLEMS
            for parameter in operation.get("parameters", ()):
                # The page fills a field from its own example, and not from its schema's.
                if parameter["required"] and "examples" in parameter["schema"]:
                    parameter["example"] = parameter["schema"]["examples"][0]
    components = document["components"]
    del components["schemas"]["HTTPValidationError"], components["schemas"]["ValidationError"]
    components["schemas"]["Problem"] = Problem.model_json_schema()
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    # The address is relative to the document's own, so it holds behind a proxy's path prefix.
    document["servers"] = [{"url": "."}]
    return document


def _described(route: Route) -> APIRoute:
    """The route as FastAPI would have it declared."""
    tag = route.endpoint.__module__.rpartition(".")[2]
    takes: dict[str, Any] = {
        "session": Annotated[str, Path(examples=["cities" if tag == "panels" else "rain"])],
        "round": Annotated[str, Path(examples=["2027-01-02"])],
        "query": Annotated[route.query, Query()],
        "body": route.body,
    }

    def endpoint() -> None: ...

    parameters = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=takes[name]) for name in takes if name in route.needs
    ]
    endpoint.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    responses: dict[int | str, Any] = {200: {"model": route.answer}} if route.creates else {}
    if route.formats:
        responses[200] = {"content": {MEDIA_TYPES[name].partition(";")[0]: {} for name in route.formats}}
    example = _EXAMPLES.get(route.name, _PAST)
    content = {"text/csv" if example is _PAST else "application/json": {"schema": {}, "example": example}}
    body = {"required": True, "content": content | {"application/octet-stream": {}}}
    return APIRoute(
        route.path,
        endpoint,
        methods=[route.method],
        name=route.name,
        operation_id=route.name,
        description=route.endpoint.__doc__,
        tags=[tag],
        status_code=201 if route.creates else 200 if route.answer or route.formats else 204,
        response_model=route.answer,
        responses=responses,
        openapi_extra={"requestBody": body} if route.tables else None,
        response_class=JSONResponse if route.answer else Response,
    )
