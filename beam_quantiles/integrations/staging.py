"""Gets this package to remote workers, however it was installed here."""

import atexit
import base64
import hashlib
import importlib.metadata
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    StandardOptions,
    WorkerOptions,
)

import beam_quantiles
from beam_quantiles.errors import warn

_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")


class _Library(NamedTuple):
    """One that Beam's stock image lacks."""

    name: str
    needs: tuple[str, ...]  # which the image lacks too; each after those that it needs itself
    otherwise: str  # what follows for the workers if they go without it


_NUMBA = _Library("numba", ("llvmlite",), "they will use the slower NumPy kernels")
_BOTO3 = _Library(
    "boto3",
    ("jmespath", "botocore", "s3transfer"),
    "they can read s3:// only if their image has it",
)


def stage_package(options: PipelineOptions, *, fast: bool = True, s3: bool = True) -> None:
    """Adds a wheel of the running code to the options, for Dataflow's workers and others in Docker.

    Does nothing if the workers run in this machine's environment, or if the options have a
    `--setup_file`, an image, or this package as an `--extra_package`. It also adds the wheels of
    the packages below if they are installed here, unless there is a `--requirements_file`. The
    workers need no network for them.

    The runner may also be given to `beam.Pipeline` alone. Then it counts as remote if the options
    say where it is.

    Args:
        options: Those that the pipeline is then made with.
        fast: Whether to bring numba.
        s3: Whether to bring boto3, which `s3://` paths need.

    Example:
        options = PipelineOptions(sys.argv[1:])
        bq.stage_package(options)
        pipeline = beam.Pipeline(options=options)
    """
    setup = options.view_as(SetupOptions)
    if not _is_needed(options):
        return
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)

    libraries = []
    if fast and not setup.requirements_file:
        libraries.append(_NUMBA)
    if s3 and not setup.requirements_file:
        libraries.append(_BOTO3)

    # Workers install these in their order, so what one needs goes first, or pip would fetch it.
    wheels = [_build_wheel(folder)]
    for library in libraries:
        if importlib.util.find_spec(library.name) and not _is_staged(library.name, setup):
            wheels += _downloaded(library, folder)
    setup.extra_packages = [*wheels, *(setup.extra_packages or ())]


def stage_for(pipeline: beam.Pipeline) -> None:
    """Stages the package where users cannot call `stage_package`, as in Beam YAML."""
    if not _is_local_runner(type(pipeline.runner).__name__):
        stage_package(pipeline.options)


def _is_needed(options: PipelineOptions) -> bool:
    setup = options.view_as(SetupOptions)
    portable = options.view_as(PortableOptions)
    image = options.view_as(WorkerOptions).sdk_container_image or portable.environment_config
    if image or setup.setup_file or _is_staged("beam_quantiles", setup):
        return False
    if portable.environment_type:
        return bool(portable.environment_type.upper() == "DOCKER")
    runner = options.view_as(StandardOptions).runner
    return not _is_local_runner(runner) if runner else _names_a_cluster(options)


def _is_local_runner(name: str) -> bool:
    return any(local in name.lower() for local in ("direct", "fnapi", "prism"))


def _names_a_cluster(options: PipelineOptions) -> bool:
    given = options.get_all_options(drop_default=True)
    return any(
        name in given
        for name in ("project", "region", "job_endpoint", "flink_master", "spark_master_url")
    )


def _is_staged(package: str, setup: SetupOptions) -> bool:
    file_names = [Path(path).name for path in setup.extra_packages or ()]
    # The package's name is followed by its version, or by the file's suffix.
    return any(
        re.match(rf"{package}(_\d|\.)", name.replace("-", "_").lower()) for name in file_names
    )


def _downloaded(library: _Library, folder: Path) -> list[str]:
    """The paths of the workers' builds of the versions that are here: all of them, or none."""
    names = [*library.needs, library.name]
    command = [sys.executable, "-m", "pip", "download", f"--dest={folder}"]
    command += ["--no-input", "--no-deps", "--only-binary=:all:", "--retries=1"]
    command += [f"--platform={platform}" for platform in _PLATFORMS]
    command += [f"{name}=={importlib.metadata.version(name)}" for name in names]
    done = subprocess.run(command, capture_output=True, text=True)

    if done.returncode:
        lines = [line for line in done.stderr.splitlines() if line]
        errors = [line for line in lines if not line.startswith("[notice]")]
        reason = errors[-1] if errors else ""
        warn(
            f"{library.name} could not be fetched for the workers, so {library.otherwise}: {reason}"
        )
        return []
    return [str(wheel) for name in names for wheel in folder.glob(f"{name}-*.whl")]


def _build_wheel(folder: Path) -> str:
    """Builds a wheel with no build tools. It needs no other package, so it always installs."""
    version = beam_quantiles.__version__
    stem = f"beam_quantiles-{version}"
    contents = _package_files()

    info = f"{stem}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: beam-quantiles\nVersion: {version}\n"
    contents[f"{info}/METADATA"] = metadata.encode()
    contents[f"{info}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    record.append(f"{info}/RECORD,,\n")
    contents[f"{info}/RECORD"] = "".join(record).encode()

    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return str(wheel)


def _package_files() -> dict[str, bytes]:
    package = Path(beam_quantiles.__file__).parent
    return {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
