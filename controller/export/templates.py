"""Templates of source code."""

from pathlib import Path

import jinja2


def code_templates(folder: Path) -> jinja2.Environment:
    """Nothing is escaped, so only checked names and numbers may reach them as they are."""
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
