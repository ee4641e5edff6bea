"""The folders are the stages, and each imports only from those before it."""

import ast
import subprocess
import sys

import pytest
from support import ROOT

PACKAGE = ROOT / "beam_quantiles"
WITHOUT_BEAM = [
    "errors",
    "limits",
    "kernels",
    "columns",
    "tables",
    "sketch",
    "results",
    "stored",
    "apply",
    "trees",
    "fit",
    "drift",
    "scorecards",
]
STAGES = [
    *WITHOUT_BEAM,
    "beam_internals",
    "storage",
    "api",
    "steps",
    "transforms",
    "io",
    "streams",
    "integrations",
    "training",
    "boosted_trees",
    "report",
    "cli",
    "ml",
    "sklearn",
    "yaml",
    "__main__",
]
# `storage` imports these when it first meets a remote path.
REMOTE_STORAGE = ["beam_quantiles.storage.remote", "beam_quantiles.storage.stores"]


def imported_modules(path):
    """All that a file imports, inside functions too. A name may also be that of a class."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def files_of(stage):
    folder = PACKAGE / stage
    return sorted(folder.rglob("*.py")) if folder.is_dir() else [folder.with_suffix(".py")]


def test_every_file_is_in_a_stage():
    in_stages = {path for stage in STAGES for path in files_of(stage)}
    assert set(PACKAGE.rglob("*.py")) - in_stages == {PACKAGE / "__init__.py"}


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.sampled(3)
def test_imports_point_one_way(stage):
    later_stages = STAGES[STAGES.index(stage) + 1 :]
    for path in files_of(stage):
        for module in imported_modules(path):
            package, _, rest = module.partition(".")
            is_later = package == "beam_quantiles" and rest.partition(".")[0] in later_stages
            assert not is_later, f"{path} imports {module}"


@pytest.mark.slow
def test_the_stages_before_the_transforms_import_without_beam():
    paths = [path for stage in [*WITHOUT_BEAM, "storage", "api"] for path in files_of(stage)]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    wanted = [name.removesuffix(".__init__") for name in modules if name not in REMOTE_STORAGE]
    code = f"import sys, {', '.join(wanted)}, beam_quantiles.boosted_trees"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'apache_beam' not in sys.modules"], check=True
    )


def test_no_test_imports_another():
    for path in (ROOT / "tests").rglob("*.py"):
        assert not [name for name in imported_modules(path) if name.startswith("test_")], path


@pytest.mark.parametrize(
    "stage", ["kernels", "sketch", "apply", "trees", "fit", "drift", "scorecards", "api"]
)
def test_the_tests_of_the_mathematics_start_no_pipeline(stage):
    starters = {"support.Run", "support.apply", "support.create", "support.stamped", "apache_beam"}
    for path in (ROOT / "tests" / stage).glob("*.py"):
        assert not starters & set(imported_modules(path)), path


def test_no_example_pipeline_imports_another():
    programs = list((ROOT / "pipelines").glob("*.py"))
    names = {program.stem for program in programs}
    for program in programs:
        assert not names & set(imported_modules(program)), program
