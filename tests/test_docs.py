"""The code in the README and the manual runs, also from an installed copy."""

import doctest
import os
import re
import shutil
import subprocess
import sys

import matplotlib.pyplot as plt
import pytest
from helpers import ROOT

import sktorch_tab


def python_blocks(page):
    """Return a page's code. A block that needs a cluster is marked `python3` instead."""
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if python_blocks(page)
]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
def test_page(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(python_blocks(page)), page.name, "exec"), {"__name__": "page"})
    plt.close("all")


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in sktorch_tab.__all__ if name[0].isupper()])
def test_docstring(name):
    """pytest looks for examples by file, and these classes carry their public module's name."""
    thing = getattr(sktorch_tab, name)
    example = doctest.DocTestParser().get_doctest(thing.__doc__, {name: thing}, name, None, None)
    assert doctest.DocTestRunner().run(example).failed == 0


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_first_example_from_an_installed_copy(source, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout

    project, site = tmp_path / "project", tmp_path / "site"
    shutil.copytree(ROOT / "sktorch_tab", project / "sktorch_tab")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, project)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=project)
        (package,) = project.glob("dist/*.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@localhost"
        for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "Copy"]):
            run(*git, *command, cwd=project)
        package = f"git+{project.as_uri()}"
    options = "--no-deps", "--no-build-isolation", "--no-index", "--target"
    run(sys.executable, "-m", "pip", "install", *options, site, package)
    code = python_blocks(ROOT / "README.md")[0] + "import sktorch_tab; print(sktorch_tab.__file__)"
    score, file = run(
        sys.executable, "-c", code, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}
    ).split()
    assert float(score) > 0.95
    assert file.startswith(str(site))
    assert (site / "sktorch_tab/py.typed").exists()
