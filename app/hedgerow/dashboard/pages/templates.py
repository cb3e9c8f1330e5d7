"""The templates, in which every value is escaped."""

import html
import time
from datetime import datetime
from typing import Any

import orjson
from jinja2 import Environment, PackageLoader, StrictUndefined

from hedgerow.dashboard import verdict, wording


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
    "baseline_name": verdict.baseline_name,
    "strongest_rival": verdict.strongest_rival,
    "capital": wording.capital,
    "counted": wording.count,
    "digits_for": wording.digits_for,
    # Unlike Jinja's own filter, this takes NaN and arrays, and leaves the escaping to the template.
    "json": lambda value: orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY).decode(),
    "margin": verdict.margin,
    "number": wording.number,
    "percent": wording.percent,
    "short_names": wording.short_names,
    "unescape": html.unescape,
    "whole": "{:,.0f}".format,
}
