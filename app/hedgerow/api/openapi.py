"""The OpenAPI document, and its page, whose scripts are served from here."""

import json
import warnings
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
from pydantic.warnings import UnsupportedFieldAttributeWarning

from hedgerow.api.routes import DECLARED, Route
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
_INTRODUCTION = """Each example is named after the session that it works on. Create that session first.

- **rain** is a vote: Create Session, Open Round, Settle Round, and then Report.
- **cities** is a panel: Create Session, Combine Forecasts, Tell Outcomes, and then Read Forecasts.
"""
_SUMMARIES = {"rain": "rain: a vote", "cities": "cities: a panel", "snow": "snow: an export"}
_PAST = {"time": ["2027-02-01", "2027-02-02"], "ann": [1, 1], "bob": [0, 1], "cy": [0, 0], "outcome": [0, 1]}
_KEYS = {"series": ["oslo", "rome"], "time": ["2027-01-02", "2027-01-02"]}
_SNOW = {"task": "vote", "experts": ["ann", "bob"]}
_HEADER = {"id": "snow", "spec": {**_SNOW, "seed": 1}, "request": _SNOW, "created_at": 1, "updated_at": 1}
_EXAMPLES: dict[str, dict[str, Any]] = {
    "create_session": {"cities": {"id": "cities", "task": "forecast", "experts": ["ets", "gbm"], "panel": True}},
    "combine_forecasts": {"cities": {**_KEYS, "cutoff": ["2027-01-01"] * 2, "ets": [10, 21], "gbm": [12, 18]}},
    "tell_outcomes": {"cities": {**_KEYS, "outcome": [10.5, 20]}},
    "import_session": {"snow": {"format": FORMAT, "version": 2, "session": _HEADER, "rounds": []}},
}
"""By route: examples that are added to that of its body's model, or that replace the table `_PAST`."""
_SERIES = {"read_series_weights": "oslo", "retract_outcomes": ["oslo"], "void_forecasts": ["rome"]}
"""Examples for the routes that need a series here, although their queries do not require one."""
_FILE = {"type": "string", "format": "binary"}
_TABLE = {
    "type": "object",
    "additionalProperties": {"type": "array", "items": {"type": ["string", "number", "boolean", "null"]}},
    "description": "Each column's cells, by its name. An array with one object a row is also read.",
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


def _from_fastapi(app: FastAPI) -> dict[str, Any]:
    # FastAPI silences this warning about its own fields, but not for models that are built at first use.
    with warnings.catch_warnings(action="ignore", category=UnsupportedFieldAttributeWarning):
        return get_openapi(
            title=app.title,
            version=app.version,
            summary="Prediction with expert advice.",
            description=_INTRODUCTION,
            routes=[_described(route) for route in DECLARED],
            tags=[{"name": name} for name in ("sessions", "rounds", "panels", "history", "status")],
        )


def _document(app: FastAPI) -> dict[str, Any]:
    """FastAPI's own document, with our problem answers in place of its validation errors, and the key."""
    document = _from_fastapi(app)
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)
            operation["responses"] |= _PROBLEMS
            for parameter in operation.get("parameters", ()):
                # The page fills a field from its own example, and not from its schema's.
                if "examples" in parameter["schema"]:
                    parameter["example"] = parameter["schema"]["examples"][0]
                elif parameter["name"] == "series" and operation["operationId"] in _SERIES:
                    parameter["example"] = _SERIES[operation["operationId"]]
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas |= {"Problem": Problem.model_json_schema(), "Table": _TABLE}
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _simplify(field)
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"key": []}, {}]
    # The address is relative to the document's own, so it holds behind a proxy's path prefix.
    document["servers"] = [{"url": "."}]
    return document


def _simplify(schema: dict[str, Any]) -> None:
    """Puts a field as generators of clients need it.

    They stumble on a union within a union, name classes after titles, and take a field with a default to be required.
    """
    schema.pop("title", None)
    if default := schema.pop("default", None):
        schema["description"] = f"{schema.get('description', '')} Default: {json.dumps(default)}.".strip()
    for part in (*schema.get("anyOf", ()), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(part, dict):
            _simplify(part)
    if "anyOf" in schema:
        choices = [choice for part in schema["anyOf"] for choice in part.get("anyOf", [part])]
        schema["anyOf"] = [choice for place, choice in enumerate(choices) if choice not in choices[:place]]


def _described(route: Route) -> APIRoute:
    """The route as FastAPI would have it declared."""

    def endpoint() -> None: ...

    tag = route.endpoint.__module__.rpartition(".")[2]
    takes: dict[str, Any] = {
        "session": Annotated[str, Path(examples=["cities" if tag == "panels" else "rain"])],
        "round": Annotated[str, Path(examples=["2027-01-02"])],
        "query": Annotated[route.query, Query()],
        "body": route.body,
    }
    needs = (Parameter(name, Parameter.KEYWORD_ONLY, annotation=takes[name]) for name in takes if name in route.needs)
    endpoint.__signature__ = Signature(list(needs))  # type: ignore[attr-defined]
    responses: dict[int | str, Any] = {200: {"model": route.answer}} if route.creates else {}
    if route.formats:
        responses[200] = {"content": _files(route)}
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
        response_class=JSONResponse if route.answer else Response,
        responses=responses,
        openapi_extra={"requestBody": _body(route)} if route.body or route.tables else None,
    )


def _files(route: Route) -> dict[str, Any]:
    """A generated client reads an answer as the first type listed, so one in several formats starts with bytes."""
    listed = {MEDIA_TYPES[name].partition(";")[0]: {"schema": {"type": "string"}} for name in route.formats}
    if "application/json" not in listed:
        return listed
    return {"application/octet-stream": {"schema": _FILE}, **listed, "application/json": {}}


def _body(route: Route) -> dict[str, Any]:
    examples = _EXAMPLES.get(route.name, {} if route.body else {"rain": _PAST})
    if route.body:
        examples = {"rain": route.body.model_config["json_schema_extra"]["examples"][0], **examples}
    named = {name: {"summary": _SUMMARIES[name], "value": value} for name, value in examples.items()}
    content: dict[str, Any] = {"application/json": {"examples": named}}
    if route.body:
        return {"content": content}
    is_table = route.name != "import_session"
    content["application/json"]["schema"] = {"$ref": "#/components/schemas/Table"} if is_table else {"type": "object"}
    content["application/octet-stream"] = {"schema": _FILE}
    if len(route.tables) > 1:
        form = {"type": "object", "required": route.tables[:1], "properties": dict.fromkeys(route.tables, _FILE)}
        content["multipart/form-data"] = {"schema": form}
    description = "A table: JSON, CSV, TSV, xlsx or Parquet." if is_table else "What the export route answered."
    return {"required": True, "description": description, "content": content}
