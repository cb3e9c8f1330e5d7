"""The templates, which escape every value. Also the shell that pages appear in, and the list of sessions."""

import html
import time
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined

from hedgerow.contract.backtests import BacktestOptions, SetupOptions
from hedgerow.contract.base import TaskName
from hedgerow.dashboard import verdict, wording
from hedgerow.dashboard.display import display_of
from hedgerow.dashboard.history import Json

STATIC = Path(__file__).with_name("static")
PLOTLY_STYLES = (
    "'unsafe-hashes' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' "
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='"
)
"""The only inline styles allowed: empty ones, which plotly then fills by script, and its sheet for maps."""
PAGE = 25
_COMMON_OPTIONS = "task", "time", "outcome", "delay", "block", "loss", "coverage", "fee", "values", "cutoff", "window"
_NOT_OFFERED = "algorithm", "params", "actions"


def plotly_folder() -> Path:
    """Found without importing plotly, which a server has no other use for."""
    spec = find_spec("plotly")
    assert spec is not None
    return Path(str(spec.origin)).with_name("package_data")


def shell(needs_key: bool) -> str:
    """The backtest's form is made from its options' schema, so a new option appears in it unaided."""
    fields = BacktestOptions.model_json_schema()["properties"]
    first = {name: fields[name] for name in _COMMON_OPTIONS}
    more = {name: schema for name, schema in fields.items() if name not in _COMMON_OPTIONS + _NOT_OFFERED}
    return render(
        "shell.html",
        needs_key=needs_key,
        tasks=get_args(TaskName),
        first=first,
        more=more,
        setup_options=SetupOptions.model_fields,
    )


def sessions_page(page: Json, query: list[tuple[str, str]], needs_key: bool) -> str:
    """`query` holds what the reader has asked for, which the links to other pages keep."""
    cursor, filters = dict(query).get("cursor"), [(name, value) for name, value in query if name != "cursor" and value]
    rows = [(summary, display_of(summary)) for summary in page["sessions"]]
    return render(
        "sessions.html", rows=rows, cursor=cursor, next_cursor=page["next_cursor"], filters=filters, needs_key=needs_key
    )


def render(template: str, **values: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(values)


def _age(moment: str) -> float:
    return time.time() - datetime.fromisoformat(moment).timestamp()


_ENVIRONMENT = Environment(
    loader=PackageLoader("hedgerow.dashboard"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_ENVIRONMENT.globals |= {"MISSING": wording.MISSING, "NOTICES": wording.NOTICES}
_ENVIRONMENT.filters |= {
    "age": _age,
    "strongest_rival": verdict.strongest_rival,
    "bounds_text": wording.bounds_text,
    "capital": wording.capital,
    "change_text": wording.change_text,
    "counted": wording.count,
    "digits_for": wording.digits_for,
    # Unlike Jinja's own filter, this takes NaN and arrays, and leaves the escaping to the template.
    "json": lambda value: orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
    "margin": verdict.margin,
    "notice_name": lambda kind: wording.NOTICES.get(kind, kind.replace("_", " ")),
    "number": wording.number,
    "percent": wording.percent,
    "short_names": wording.short_names,
    "unescape": html.unescape,
    "whole": "{:,.0f}".format,
}
