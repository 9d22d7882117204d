import doctest
import inspect
import re
from functools import reduce
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import drml
import drml.estimators
import drml.plot

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODULES = drml, drml.estimators, drml.plot
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


def extract_examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(extract_examples(page)), page.name, "exec"), {"__name__": "__main__"})


def test_extension_examples_are_short():
    page = ROOT / "docs" / "extending.md"
    lengths = [
        sum(map(bool, code.splitlines())) for code in extract_examples(page)[1:]
    ]  # after the setup
    assert max(lengths) <= 12


NOTEBOOKS = [
    pytest.param(path, id=path.name, marks=[pytest.mark.online] * ("search" in path.name))
    for path in sorted(ROOT.glob("notebooks/*.ipynb"))
]


@pytest.mark.parametrize("path", NOTEBOOKS)
def test_notebooks_run_and_have_outputs(path):
    notebook = nbformat.read(path, as_version=4)
    assert any(
        "image/png" in out.get("data", {})
        for cell in notebook.cells
        for out in cell.get("outputs", [])
    )
    nbclient.NotebookClient(notebook).execute()


def test_links_resolve():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
                assert anchor in anchors, (page.name, anchor)


@pytest.mark.parametrize("name", [name for name in PUBLIC if ">>>" in PUBLIC[name].__doc__])
def test_docstring_examples_run(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(PUBLIC[name], name, globs={"drml": drml, "np": np}):
        assert runner.run(test).failed == 0


def test_main_names_have_examples():
    names = (
        "learn learn_pairs learn_matches solve check_gradient Pairs Problem Metric DRML PairDRML"
    )
    assert [name for name in names.split() if ">>>" not in PUBLIC[name].__doc__] == []


def test_reference_signatures_match_code():
    """In the reference, "..." stands for the options that the text of its section lists."""
    checked = set()
    for section in (ROOT / "docs" / "reference.md").read_text("utf-8").split("\n## ")[1:]:
        shared = re.findall(
            r"`(\w+)`", "".join(re.findall(r"also take (.*?)\.", section, re.DOTALL))
        )
        for name, arguments in re.findall(r"`([\w.]+)\((.*?)\)`", section):
            first, *attributes = name.split(".")
            signature = inspect.signature(reduce(getattr, attributes, PUBLIC[first]))
            namespace = {}
            exec(f"def function({arguments.removesuffix(', ...')}): pass", namespace)
            documented = inspect.signature(namespace["function"]).parameters.values()
            omitted = {"self", *(shared if arguments.endswith("...") else ())}
            assert omitted - {"self"} <= signature.parameters.keys(), name
            assert [(p.name, p.kind, p.default) for p in documented] == [
                (p.name, p.kind, p.default)
                for p in signature.parameters.values()
                if p.name not in omitted
            ], name
            checked.add(name)
    assert checked >= {name for name, value in PUBLIC.items() if inspect.isfunction(value)}


def test_reference_covers_public_names():
    reference = (ROOT / "docs" / "reference.md").read_text("utf-8")
    assert [name for name in PUBLIC if not re.search(rf"`{name}\b", reference)] == []


def find_documented_names(function):
    """Return the names under Parameters, or all words of a docstring without that section."""
    text = inspect.getdoc(function)
    if "Parameters" in text:
        entries = text.partition("Parameters")[2]
        text = " ".join(re.findall(r"^([^\s:][^:\n]*)", entries, re.MULTILINE))
    return set(re.findall(r"\w+", text))


def test_docstrings_cover_parameters():
    objects, missing = PUBLIC.values(), []
    methods = [
        member
        for kind in filter(inspect.isclass, objects)
        if kind is not drml.StiefelSPDQuotient  # pymanopt documents that interface
        for name, member in inspect.getmembers(kind, inspect.isroutine)
        if not name.startswith("_") and (getattr(member, "__module__", "") or "").startswith("drml")
    ]
    for function in [*filter(inspect.isfunction, objects), *methods]:
        arguments = set(inspect.signature(function).parameters) - {
            "self",
            "point",
            "tangent_vector",
        }
        if not function.__doc__ or not arguments <= find_documented_names(function):
            missing.append(function.__qualname__)
    assert missing == []
