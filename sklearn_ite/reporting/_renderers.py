"""Render a `ReportViewModel` as HTML, as text and as a DataFrame."""

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from ._view_model import Image, ReportViewModel, Table

_JINJA_ENVIRONMENT = Environment(
    loader=PackageLoader(__name__.rpartition(".")[0], "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_JINJA_ENVIRONMENT.tests |= {
    "image": lambda block: isinstance(block, Image),
    "table": lambda block: isinstance(block, Table),
}


def render_html(view_model: ReportViewModel) -> str:
    template = _JINJA_ENVIRONMENT.get_template("page.html.jinja")
    return template.render(view_model=view_model)


def render_text(view_model: ReportViewModel) -> str:
    return "\n".join(
        f"{question} {verdict}\n    {detail}"
        for question, verdict, detail in view_model.answers
    )


def render_frame(view_model: ReportViewModel) -> pd.DataFrame:
    return pd.DataFrame(view_model.answers).set_index("question")
