"""Filling a template, and writing the page."""

import os
from pathlib import Path
from typing import Any

import jinja2

from qloop.controller.results.charts.figure import CONFIG, plotly_script
from qloop.controller.results.scorecard import estimate
from qloop.controller.results.summary import duration
from qloop.drivers.errors import InputError


def write_page(template: str, path: str | os.PathLike[str], **content: Any) -> Path:
    """All text in `content` is escaped. The page loads nothing from anywhere."""
    path = Path(path)
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path} exists and is not a page, so it is left alone; name a file that ends in .html")
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
    )
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    html = pages.get_template(template).render(
        plotly=plotly_script(), config=CONFIG, duration=duration, estimate=estimate, **content
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(html, encoding="utf-8", errors="replace")
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; choose another place") from None
    return path
