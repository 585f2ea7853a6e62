"""Fills the HTML templates. Every value is escaped, so that users' text stays text."""

import base64

import jinja2

from rdfs.report.rows import distinct, only, where
from rdfs.report.tables import number, percent


def render(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("rdfs.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        where=where, only=only, distinct=distinct, url=_url, number=number, percent=percent
    )
    return environment.get_template(template).render(values)


def _url(image: bytes, kind: str = "png") -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"
