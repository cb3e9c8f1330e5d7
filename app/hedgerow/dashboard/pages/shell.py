"""The one document that the dashboard's pages appear in. It holds no user's data."""

from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import Any

from hedgerow.contract.backtests import BacktestOptions
from hedgerow.contract.tables import HistoryOptions
from hedgerow.dashboard.pages.markup import Html, join, tag
from hedgerow.dashboard.wording import capital

STATIC = Path(__file__).parents[1] / "static"
PLOTLY_STYLES = (
    "'unsafe-hashes' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=' "
    "'sha256-+T/hjl2XrgJTzSRmeB5fsPRFBPiVBrjXputZE8EKXwg='"
)
"""The only inline styles allowed: empty ones, which plotly then fills by script, and its sheet for maps."""
_FIRST = "task", "time", "outcome", "delay", "block", "loss", "coverage", "fee"
_NOT_OFFERED = "algorithm", "params", "actions"


def plotly_folder() -> Path:
    """Found without importing plotly, which a server has no other use for."""
    spec = find_spec("plotly")
    assert spec is not None
    return Path(str(spec.origin)).with_name("package_data")


def shell(needs_key: bool) -> str:
    fields = BacktestOptions.model_json_schema()["properties"]
    options = join(_option(name, fields[name]) for name in _FIRST)
    more = join(_option(name, schema) for name, schema in fields.items() if name not in _FIRST + _NOT_OFFERED)
    template = Template(Path(__file__).with_name("shell.html").read_text("utf-8"))
    return template.substitute(access="key" if needs_key else "open", options=options, more_options=more)


def _option(name: str, schema: dict[str, Any]) -> Html:
    kind = schema.get("anyOf", [schema])[0]
    shared = {"name": name, "data_history": name in HistoryOptions.model_fields}
    hint = schema["description"].replace("`", "")
    if choices := kind.get("enum") or ["true"] * (kind["type"] == "boolean"):
        control = tag("select", tag("option", "default", value=""), *(tag("option", c) for c in choices), **shared)
    elif name == "ignore":
        control, hint = tag("textarea", rows=1, **shared), f"{hint} One a line."
    else:
        control = tag("input", spellcheck="false", **shared)
    return tag("label", tag("span", capital(name.replace("_", " "))), control, tag("small.note", hint))
