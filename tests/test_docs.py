"""Runs each page's `python` and `console` blocks in order. A block that starts with `# name.py` is that file."""

import re
from pathlib import Path

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|console)\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.usefixtures("no_figure")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.long] * (page.stem == "studies"))
        for page in PAGES
        if blocks(page)
    ],
)
@pytest.mark.slow
def test_examples(page, cli):
    namespace = {"__name__": "__main__"}
    for language, text in blocks(page):
        if language == "console":
            for line in re.findall(r"^\$ pblab (.*)", text, re.MULTILINE):
                status, out, err = cli(line.partition(" #")[0])
                assert status == 0 and "DISAGREES" not in out, err
        elif file := re.match(r"# (\w+\.py)\n", text):
            Path(file[1]).write_text(text, encoding="utf-8")
        else:
            exec(compile(text, page.name, "exec"), namespace)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, target):
    path, _, anchor = target.partition("#")
    file = page.parent / path if path else page
    return file.exists() and (not anchor or anchor in anchors(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    targets = re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', page.read_text(encoding="utf-8"))
    assert [target for target in targets if not leads_somewhere(page, target)] == []


def test_every_figure_is_shown():
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    assert [file.name for file in (ROOT / "docs/figures").iterdir() if f"figures/{file.name}" not in text] == []
