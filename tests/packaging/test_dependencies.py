"""Each distribution declares what it imports, and imports what it declares."""

import ast
import runpy
import sys
import tomllib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import grimp
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import monitor

ROOT = Path(__file__).parents[2]
FULL, TRACER = (
    tomllib.loads((folder / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    for folder in (ROOT, ROOT / "packaging" / "tracer")
)
LOADED_BY_NAME = {
    "duckdb-engine",  # by SQLAlchemy, for duckdb:// URLs
    "plotly",  # the pages serve its script
    "python-stdnum",  # one module for each kind of number that is redacted
    "tzdata",  # by zoneinfo
}
# The application brings LlamaIndex and its instrumentation's base package. PySpark brings py4j.
BROUGHT_BY_OTHERS = ("llama_index", "openinference.instrumentation.TraceConfig", "py4j")
# Imported inside functions that only ingestion calls, to price tokens and to parse a log's timestamps.
NOT_CALLED_BY_THE_TRACER = {"genai-prices", "python-dateutil"}


def requirements(project, *, extras=False):
    optional = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    parsed = map(Requirement, (optional if extras else []) + project["dependencies"])
    return {canonicalize_name(each.name): each for each in parsed if not each.marker or each.marker.evaluate()}


@cache
def distribution_of_module():
    owners = {}
    for distribution in distributions():
        name = distribution.name
        for line in (distribution.read_text("RECORD") or "").splitlines():
            if (path := line.partition(",")[0]).endswith((".py", ".so", ".pyd")):
                owners[path.partition(".")[0].removesuffix("/__init__").replace("/", ".")] = name
    return owners


def distributions_imported_by(paths):
    names = set()
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
    found, owners = set(), distribution_of_module()
    for name in names:
        top = name.partition(".")[0]
        if top not in {*sys.stdlib_module_names, "compression", "monitor"} and not name.startswith(BROUGHT_BY_OTHERS):
            while name and name not in owners:
                name = name.rpartition(".")[0]
            found.add(canonicalize_name(owners.get(name, top)))
    return found


@pytest.fixture(scope="module")
def tracer_files():
    return runpy.run_path(str(ROOT / "packaging/tracer/hatch_build.py"))["imported_files"](ROOT, "monitor.tracing")


def test_the_full_package_declares_what_it_imports():
    imported = distributions_imported_by((ROOT / "monitor").rglob("*.py")) - {"backports"}  # Python 3.14 needs none
    assert imported - requirements(FULL, extras=True).keys() == set()
    assert requirements(FULL).keys() - imported == LOADED_BY_NAME


def test_the_tracer_declares_what_it_imports(tracer_files):
    imported = distributions_imported_by(tracer_files)
    assert imported - NOT_CALLED_BY_THE_TRACER == requirements(TRACER, extras=True).keys()


def test_the_tracers_files_are_closed_under_their_imports(tracer_files):
    """By import-linter's graph, which finds the imports inside functions too."""
    graph = grimp.build_graph("monitor", exclude_type_checking_imports=True, cache_dir=None)
    shipped = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in tracer_files
    }
    needed = {other for module in shipped for other in graph.find_modules_directly_imported_by(module)}
    parents = {module.rpartition(".")[0] for module in shipped - {"monitor"}}
    assert (needed | parents | graph.find_descendants("monitor.tracing")) - shipped == set()


def test_the_two_distributions_agree():
    assert (TRACER["version"], TRACER["requires-python"]) == (FULL["version"], FULL["requires-python"])
    assert requirements(TRACER, extras=True).items() <= requirements(FULL, extras=True).items()


def test_constraints_pin_a_version_that_each_requirement_allows():
    pins = [Requirement(line) for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()]
    pinned = {pin.name: next(iter(pin.specifier)).version for pin in pins if not pin.marker or pin.marker.evaluate()}
    for name, requirement in requirements(FULL, extras=True).items():
        assert requirement.specifier.contains(pinned[name], prereleases=True), name


def test_the_public_names_are_the_same_for_type_checkers():
    imports = [node for node in ast.walk(ast.parse(Path(monitor.__file__).read_bytes())) if hasattr(node, "module")]
    typed = {alias.asname: node.module for node in imports for alias in node.names if alias.asname}
    assert typed == {name: getattr(monitor, name).__module__ for name in monitor.__all__}


def test_no_released_public_name_is_lost():
    released = """Comparison ConfigError Evaluation Monitor MonitorError MonitorExistsError MonitorNotFoundError
        QueryError RefreshReport StorageError add_feedback add_to_dataset backfill_monitor cancel_backfill compare
        connect create_monitor delete_dataset delete_evaluation delete_monitor evaluate export_dataset forget
        get_dataset get_evaluation get_monitor list_datasets list_evaluations list_monitors pause_monitor preview query
        refresh_monitor replay_alert resume_monitor update_monitor"""
    assert set(released.split()) - set(monitor.__all__) == set()
