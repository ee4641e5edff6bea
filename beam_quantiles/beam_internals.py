"""All that we use of Beam beyond its public interface. A job in one process, on local files, needs none of it."""

import contextlib
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions


@contextlib.contextmanager
def _needed_for(purpose: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise OSError(
            f"{purpose} needs a part of Apache Beam that version {beam.__version__} has changed ({error}); "
            "upgrade beam-quantiles, or use Beam 2.78"
        ) from error


def runner_of_processes(options: dict[str, Any]) -> Any:
    """A bare `FnApiRunner` would give its worker processes no options."""
    with _needed_for("--direct_running_mode multi_processing"):
        from apache_beam.portability.api import beam_provision_api_pb2
        from apache_beam.runners.portability.fn_api_runner.fn_runner import ExtendedProvisionInfo, FnApiRunner
        from apache_beam.runners.portability.portable_runner import JobServiceHandle

        info = beam_provision_api_pb2.ProvisionInfo(pipeline_options=JobServiceHandle.encode_pipeline_options(options))
        return FnApiRunner(provision_info=ExtendedProvisionInfo(info))


def with_options(system: Any) -> Any:
    """Before any pipeline is made a file system has no options, without which Beam's S3 client does not start."""
    return type(system)(PipelineOptions([])) if getattr(system, "_options", True) is None else system


def list_files(system: Any, prefix: str) -> Any:
    """The public `match` takes a trailing slash for `*`, and a bracket in a folder's name for a pattern."""
    with _needed_for("listing remote files"):
        method = system._list
    return method(prefix)


def copy_permissions(system: Any, source: str, target: str) -> None:
    """On HDFS. Beam's own interface knows of none."""
    if client := getattr(system, "_hdfs_client", None):
        with _needed_for("replacing a file on HDFS"):
            old, new = (system._parse_url(path)[1] for path in (source, target))
        client.set_permission(new, client.status(old)["permission"])


def set_read_size(stream: Any, size: int) -> None:
    """Of Google's reader, if it is one."""
    if hasattr(stream, "_chunk_size"):
        stream._chunk_size = size
