"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

import qloop
from qloop.controller.cli.main import app
from qloop.controller.rig.load import builtin_names, load_rig
from qloop.controller.rig.schema import Rig

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def file_named(code):
    return (match := re.match(r"# ([\w-]+\.(?:toml|py))\b", code)) and Path(match[1])


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(kind == "python" or file_named(code) for kind, code in blocks(page))],
    ids=lambda page: page.name,
)
def test_examples_run(page, tmp_path, monkeypatch):
    """A block that begins with a file's name is that file. The other Python blocks are one program."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    files = {path: code for _, code in blocks(page) if (path := file_named(code))}
    for path, code in files.items():
        path.write_text(code, encoding="utf-8")
    for path in tmp_path.glob("*.toml"):
        assert load_rig(path).sensors
    scope = {"__name__": "__main__"}
    for kind, code in blocks(page):
        if kind == "python" and not file_named(code):
            exec(compile(code, page.name, "exec"), scope)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_their_options_exist(page):
    lines = [line for _, code in blocks(page) for line in code.replace("\\\n", " ").splitlines()]
    for _, command, *words in (shlex.split(line, comments=True) for line in lines if line.startswith("qloop ")):
        result = CliRunner().invoke(app, [command, "--help"])
        assert result.exit_code == 0, command
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= set(
            re.findall(r"--[\w-]+", result.output)
        )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]


def code_words(*pages):
    text = " ".join((ROOT / "docs" / page).read_text(encoding="utf-8") for page in pages)
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def test_every_public_name_is_in_the_reference():
    assert set(qloop.__all__) - code_words("python.md") == set()


def test_every_key_of_a_rig_and_every_built_in_rig_is_in_the_reference():
    schema = Rig.model_json_schema()
    tables = {name: set(it.get("properties", ())) for name, it in schema["$defs"].items()}
    of_drivers = tables.pop("DeviceOptions")
    keys = set(schema["properties"]).union(*tables.values(), builtin_names()) - {"folder"}  # which the loader sets
    assert keys - code_words("rig-file.md") == set()
    assert of_drivers - code_words("rig-file.md", "hardware.md", "drivers.md") == set()
