"""The manual's code runs, its links lead somewhere, and its reference and gallery are complete."""

import importlib
import inspect
import re
import sys
import types
from pathlib import Path

import pytest

import lit_aug.transforms as T
from experiments import gallery

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(DOCS.rglob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks_of(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", text_of(page), re.S | re.M)


def entries_of(page):
    return re.findall(r"^::: (\S+)", text_of(page), re.M)


def public_names(package):
    for name in package.__all__:
        value = getattr(package, name)
        yield from public_names(value) if inspect.ismodule(value) else [f"{package.__name__}.{name}"]


@pytest.mark.parametrize("page", list(filter(blocks_of, PAGES)), ids=name_of)
def test_the_code_runs(page, monkeypatch):
    module = types.ModuleType("docs_page")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    for block in blocks_of(page):
        exec(compile(block, page.name, "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(linked), re.M)
            slugs = [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
            assert anchor in [*slugs, *entries_of(linked)], target


def test_the_readme_leads_to_every_page():
    readme = text_of(ROOT / "README.md")
    assert [name for name in map(name_of, PAGES[1:]) if f"]({name})" not in readme] == []


def test_the_reference_has_every_public_name_once():
    entries = [entry for page in DOCS.glob("api/*.md") for entry in entries_of(page)]
    assert sorted(entries) == sorted(public_names(importlib.import_module("lit_aug")))


def test_the_gallery_has_every_transform():
    classes = [value for name in T.__all__ if inspect.isclass(value := getattr(T, name))]
    public = sorted(each.__name__ for each in classes if issubclass(each, T.Transform) and each is not T.Transform)
    captions = [gallery.caption_of(each) for _, entries in gallery.SHEETS.values() for each in entries]
    drawn = [type(step).__name__ for caption in captions for step in eval(f"[{caption}]", vars(T))]
    again = ["RandomCrop", "RandomCrop", "RandomResize"]  # with targets, and before PadToLargest
    assert sorted(drawn + gallery.NOT_SHOWN) == sorted(public + again)
    page = text_of(DOCS / "gallery.md")
    assert sorted(re.findall(r"#lit_aug\.transforms\.(\w+)", page)) == sorted([*public, "RandomCrop"])
    assert re.findall(r"images/gallery/(\w+)\.jpg", page) == list(gallery.SHEETS)


def test_the_gallery_is_small():
    assert sum(each.stat().st_size for each in DOCS.glob("images/gallery/*")) < 1_500_000
