import ast
import pydoc
import re
import subprocess
import sys
from pathlib import Path

import pytest

import drml

PACKAGE = Path(__file__).parent.parent / "drml"
EXTRAS = ["sklearn", "matplotlib", "tqdm", "dask", "pandas", "polars", "pyarrow", "xarray", "faiss"]


def run_python(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=cwd)


def test_import_loads_no_extra():
    # pymanopt imports any PyTorch or JAX that is installed, and those bring packages of their own.
    before = "import sys, pymanopt; before = set(sys.modules)"
    code = f"{before}; import drml; print(set({EXTRAS}) & (set(sys.modules) - before))"
    assert run_python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize(
    ("code", "extra"),
    [
        ("import drml.estimators", "sklearn"),
        ("import drml.plot", "plot"),
        ("import drml; drml.learn(*drml.datasets.load_digits(), progress=True)", "progress"),
    ],
)
def test_missing_extra_raises(code, extra):
    setup = f"import sys; sys.modules.update(dict.fromkeys({EXTRAS}))"
    assert f".[{extra}]" in run_python("-c", f"{setup}; {code}").stderr


def test_help_is_readable_and_changelog_has_version():
    assert "_typing" not in pydoc.render_doc(drml.learn_matches)
    assert drml.__version__ in (PACKAGE.parent / "docs" / "changelog.md").read_text("utf-8")


def test_demo_converges_and_beats_pca(tmp_path):
    printed = run_python("-m", "drml", cwd=tmp_path).stdout
    errors = {name: float(error) for name, error in re.findall(r"(\S+) +([\d.]+)%", printed)}
    assert "gradient check passed" in printed
    assert re.findall(r"True|False", printed) == ["True"] * 3
    assert errors["drml.learn"] < errors["PCA"]


def test_private_attributes_stay_in_their_module():
    trees = {path: ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}

    def find_private_names(tree):
        """Return the private names that a module defines, as methods or on ``self``."""
        methods = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
        return methods | set(re.findall(r"self\.(_\w+)", ast.unparse(tree)))

    violations = [
        f"{path.name}: {ast.unparse(node)}"
        for path, tree in trees.items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
        and re.match(r"_(?!_|replace$|getframe$)", node.attr)
        and ast.unparse(node.value) not in ("self", "super()")
        and node.attr not in find_private_names(tree)
    ]
    assert violations == []
