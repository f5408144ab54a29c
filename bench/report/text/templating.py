"""The report's Jinja templates, and the filters that escape user-supplied names in each output format."""

import base64
from functools import cache

import jinja2

from bench.report.tables.number_format import NumberCell
from bench.report.tables.table import escape_markdown
from bench.report.text.glossary import get_heading_definitions
from bench.report.text.latex import escape_latex
from bench.report.viewer import build_viewer_data


def render_template(template_name: str, **context: object) -> str:
    """Render the template `template_name` with the variables in `context`."""
    return get_template_environment().get_template(template_name).render(context)


@cache
def get_template_environment() -> jinja2.Environment:
    """Return the shared Jinja environment. Only .html templates autoescape; others must use the md or tex filter."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bench.report"),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        md=escape_markdown,
        tex=escape_latex,
        base64=_encode_base64,
        viewer_data=build_viewer_data,
        heading_definitions=get_heading_definitions,
    )
    environment.tests["numeric"] = lambda cell: isinstance(cell, NumberCell)
    return environment


def _encode_base64(data: bytes | str) -> str:
    return base64.b64encode(data.encode(errors="replace") if isinstance(data, str) else data).decode()
