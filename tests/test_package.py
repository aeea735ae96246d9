"""The contents, dependencies and public interface of the installed package."""

import ast
import inspect
import re
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.build import build_wheel

import stormgen

ROOT = Path(__file__).parents[1]
SOURCE = ROOT / "src" / "stormgen"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OPTIONAL_MODULES = {"cloudpickle", "cv2", "distributed", "fsspec", "hecdss", "pysteps"}


def parse_distribution_names(requirements):
    return {re.match(r"[\w.-]+", line)[0].lower().replace("_", "-") for line in requirements}


def find_imported_packages(nodes):
    modules = []
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            modules.append(node.module)
        elif isinstance(node, ast.Import):
            modules.extend(alias.name for alias in node.names)
    return {module.partition(".")[0] for module in modules}


def test_wheel_contains_models_templates_and_type_stub(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / build_wheel(str(tmp_path))) as wheel:
        size_by_name = {file.filename: file.file_size for file in wheel.infolist()}
    models = [f"models/{name}.safetensors" for name in ("fast", "cascade", "corrector", "downscaler")]
    templates = [path.relative_to(SOURCE).as_posix() for path in SOURCE.rglob("*.*ml")]
    assert {"report/templates/study.html", "study/starter.toml"} < set(templates)
    for name in [*models, *templates, "py.typed", "__init__.pyi"]:
        assert size_by_name[f"stormgen/{name}"] == (SOURCE / name).stat().st_size


def test_every_import_is_a_dependency_and_extras_are_imported_lazily():
    dependencies = parse_distribution_names(PROJECT["dependencies"])
    distributions_by_package = packages_distributions()
    exempt_packages = sys.stdlib_module_names | OPTIONAL_MODULES | {"stormgen"}
    for path in SOURCE.rglob("*.py"):
        tree = ast.parse(path.read_text("utf-8"))
        assert not OPTIONAL_MODULES & find_imported_packages(tree.body), path
        for package in find_imported_packages(ast.walk(tree)) - exempt_packages:
            distributions = parse_distribution_names(distributions_by_package[package])
            assert distributions & dependencies, f"{path} imports {package}"


def test_every_dependency_has_a_pinned_version():
    constraints = (ROOT / "constraints.txt").read_text("utf-8")
    pinned_names = parse_distribution_names(re.findall(r"(?m)^\w.*==", constraints))
    for requirements in (PROJECT["dependencies"], *PROJECT["optional-dependencies"].values()):
        assert parse_distribution_names(requirements) - pinned_names <= {"stormgen"}


def test_required_python_matches_the_version_file():
    assert PROJECT["requires-python"] == ">=" + (ROOT / ".python-version").read_text("utf-8").strip()


def test_citation_and_changelog_match_the_package_version():
    assert f"\nversion: {stormgen.__version__}\n" in (ROOT / "CITATION.cff").read_text("utf-8")
    assert re.search(r"(?m)^## (.*)", (ROOT / "CHANGELOG.md").read_text("utf-8"))[1] == stormgen.__version__


@pytest.mark.parametrize("name", stormgen.__all__)
def test_public_name_documents_its_parameters_and_an_example(name):
    public_object = getattr(stormgen, name)
    docstring = inspect.getdoc(public_object)
    assert "Examples\n--------" in docstring
    if inspect.isfunction(public_object):
        undocumented = [p for p in inspect.signature(public_object).parameters if p not in docstring]
        assert undocumented == []
