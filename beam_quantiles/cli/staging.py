"""Gets this package to remote workers, however it was installed here."""

import base64
import hashlib
import zipfile
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions, PortableOptions, SetupOptions, WorkerOptions

import beam_quantiles


def is_needed(options: PipelineOptions) -> bool:
    """Not if the user says how workers get their packages, or if they run in this machine's environment."""
    setup, portable = options.view_as(SetupOptions), options.view_as(PortableOptions)
    image = options.view_as(WorkerOptions).sdk_container_image or portable.environment_config
    in_docker = (portable.environment_type or "DOCKER").upper() == "DOCKER"
    return in_docker and not (setup.setup_file or setup.extra_packages or image)


def build_wheel(folder: str) -> str:
    """A wheel of the very code that is running. It needs no build tools, and nothing beyond Beam on the workers."""
    package, stem = Path(beam_quantiles.__file__).parent, f"beam_quantiles-{beam_quantiles.__version__}"
    paths = sorted(path for path in package.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    contents = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    metadata = f"Metadata-Version: 2.1\nName: beam-quantiles\nVersion: {beam_quantiles.__version__}\n"
    contents[f"{stem}.dist-info/METADATA"] = metadata.encode()
    contents[f"{stem}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in contents.items()]
    contents[f"{stem}.dist-info/RECORD"] = "".join([*record, f"{stem}.dist-info/RECORD,,\n"]).encode()
    wheel = Path(folder, f"{stem}-py3-none-any.whl")
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in contents.items():
            archive.writestr(name, data)
    return str(wheel)


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
