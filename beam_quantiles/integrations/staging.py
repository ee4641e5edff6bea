"""Gets this package to remote workers, however it was installed here."""

import atexit
import base64
import hashlib
import importlib.metadata
import importlib.util
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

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

# What Beam's stock image lacks, and what follows if it stays so.
_FAST = ("numba", "llvmlite"), "they will use the slower NumPy kernels"
_S3 = (
    ("boto3", "botocore", "jmespath", "s3transfer"),
    "they can read s3:// only if their image has it",
)
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux2014_x86_64")
_BROUGHT = "beam_quantiles_brought"


def stage_package(options: PipelineOptions, *, fast: bool = True, s3: bool = True) -> None:
    """Adds a wheel of the running code to the options, for Dataflow's workers and others in Docker.

    Does nothing if the workers run in this machine's environment, or if the options have a
    `--setup_file`, an image, or this package as an `--extra_package`. The wheel also carries the
    packages below if they are installed here, unless there is a `--requirements_file`. The workers
    need no network for them.

    The runner may also be given to `beam.Pipeline` alone. Then it counts as remote if the options
    say where it is.

    Args:
        options: Those that the pipeline is then made with.
        fast: Whether to bring numba.
        s3: Whether to bring boto3, which `s3://` paths need.
    """
    setup = options.view_as(SetupOptions)
    if not _is_needed(options):
        return
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp(), ignore_errors=True)
    for (names, otherwise), wanted in ((_FAST, fast), (_S3, s3)):
        if wanted and not setup.requirements_file and importlib.util.find_spec(names[0]):
            _download(names, otherwise, folder)
    setup.extra_packages = [_build_wheel(Path(folder)), *(setup.extra_packages or ())]


def stage_for(pipeline: beam.Pipeline) -> None:
    """For a pipeline that its user has no place to call `stage_package` for, such as one of Beam
    YAML.
    """
    if not _is_local_runner(type(pipeline.runner).__name__):
        stage_package(pipeline.options)


def _is_needed(options: PipelineOptions) -> bool:
    setup = options.view_as(SetupOptions)
    portable = options.view_as(PortableOptions)
    image = options.view_as(WorkerOptions).sdk_container_image or portable.environment_config
    is_staged = any(_is_this_package(path) for path in setup.extra_packages or ())
    if image or setup.setup_file or is_staged:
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


def _is_this_package(path: str) -> bool:
    return Path(path).name.replace("-", "_").lower().startswith("beam_quantiles")


def _download(names: tuple[str, ...], otherwise: str, folder: str) -> None:
    """The workers' builds of the versions that are installed here. pip saves all of
    them or none.
    """
    pip = [
        sys.executable,
        "-m",
        "pip",
        "download",
        "--no-input",
        "--no-deps",
        "--only-binary=:all:",
        "--retries=1",
    ]
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in names]
    platforms = [f"--platform={name}" for name in _PLATFORMS]
    done = subprocess.run(
        [*pip, *platforms, f"--dest={folder}", *pinned], capture_output=True, text=True
    )
    if done.returncode:
        reason = [
            line for line in done.stderr.splitlines() if line and not line.startswith("[notice]")
        ][-1:]
        warn(f"{names[0]} could not be fetched for the workers, so {otherwise}: {' '.join(reason)}")


def _build_wheel(folder: Path) -> str:
    """It needs no build tools, and asks for no other package, so its installation cannot fail.

    The wheels in the folder are unpacked into a directory that ends the workers' path, where their
    own packages win.
    """
    package, stem = (
        Path(beam_quantiles.__file__).parent,
        f"beam_quantiles-{beam_quantiles.__version__}",
    )
    paths = sorted(
        path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts
    )
    contents = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    for path in sorted(folder.glob("*.whl")):
        with zipfile.ZipFile(path) as other:
            contents |= {
                f"{_BROUGHT}/{name}": other.read(name)
                for name in other.namelist()
                if not name.endswith("/")
            }
        contents[f"{_BROUGHT}.pth"] = f"{_BROUGHT}\n".encode()
    metadata = (
        f"Metadata-Version: 2.1\nName: beam-quantiles\nVersion: {beam_quantiles.__version__}\n"
    )
    contents[f"{stem}.dist-info/METADATA"] = metadata.encode()
    contents[f"{stem}.dist-info/WHEEL"] = (
        b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{stem}.dist-info/RECORD"] = "".join(
        [*record, f"{stem}.dist-info/RECORD,,\n"]
    ).encode()
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return str(wheel)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
