"""All that we use of Beam beyond its public interface.

A job in one process, on local files, needs none of it.
"""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import AzureOptions, DirectOptions, PipelineOptions

_AZURE_VARIABLE = "AZURE_STORAGE_CONNECTION_STRING"


@contextlib.contextmanager
def _needed_for(purpose: str) -> Iterator[None]:
    """Turns a change in Beam into an OSError: the installation is at fault, not the user's call."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise OSError(
            f"{purpose} needs a part of Apache Beam that version {beam.__version__} has changed "
            f"({error}); "
            "upgrade beam-quantiles, or use Beam 2.79"
        ) from error


def runner_of_processes(options: dict[str, Any]) -> Any:
    """A bare `FnApiRunner` would give its worker processes no options."""
    with _needed_for("--direct_running_mode multi_processing"):
        from apache_beam.portability.api import beam_provision_api_pb2
        from apache_beam.runners.portability.fn_api_runner.fn_runner import (
            ExtendedProvisionInfo,
            FnApiRunner,
        )
        from apache_beam.runners.portability.portable_runner import JobServiceHandle

        info = beam_provision_api_pb2.ProvisionInfo(
            pipeline_options=JobServiceHandle.encode_pipeline_options(options)
        )
        return FnApiRunner(provision_info=ExtendedProvisionInfo(info))


def runs_once_in_this_process(pipeline: beam.Pipeline) -> bool:
    """Whether each bundle will run here, and just once. False if that cannot be told."""
    runner = pipeline.runner
    environment = type(getattr(runner, "_default_environment", None)).__name__
    if type(runner).__name__ != "FnApiRunner" or environment != "EmbeddedPythonEnvironment":
        return False
    options = pipeline.options.view_as(DirectOptions)
    repeats = getattr(runner, "_bundle_repeat", True) or options.direct_runner_bundle_repeat
    return not repeats and options.direct_running_mode == "in_memory"


def with_options(system: Any) -> Any:
    """A file system has no options before a pipeline is made, and its client needs some."""
    names = [name for name in ("_options", "_pipeline_options") if hasattr(system, name)]
    lacks_options = any(getattr(system, name) is None for name in names)
    return type(system)(PipelineOptions([])) if lacks_options else system


def list_files(system: Any, prefix: str) -> Any:
    """The public `match` would take a trailing slash, or a bracket in a name, for a pattern."""
    with _needed_for("listing remote files"):
        method = system._list
    return method(prefix)


def s3_client(system: Any) -> Any:
    """boto3's, as the file system would make it."""
    with _needed_for("listing files on S3"):
        from apache_beam.io.aws.s3io import S3IO

        return S3IO(options=system._options).client.client


def gcs_io(system: Any) -> Any:
    with _needed_for("using Cloud Storage"):
        make = system._gcsIO
    return make()


def azure_client(system: Any) -> Any:
    """The `BlobServiceClient` that the file system would make."""
    with _needed_for("using Azure"):
        options = system._pipeline_options.view_as(AzureOptions)
        make = system._blobstorageIO
    if not (
        options.azure_connection_string
        or options.blob_service_endpoint
        or os.getenv(_AZURE_VARIABLE)
    ):
        raise OSError(
            "azfs:// paths need --blob_service_endpoint, --azure_connection_string or "
            f"{_AZURE_VARIABLE}"
        )
    return make().client


def hdfs_client(system: Any) -> Any:
    with _needed_for("using HDFS"):
        return system._hdfs_client


def hdfs_path(system: Any, url: str) -> str:
    """A URL's path: without the scheme, and the server that `--hdfs_full_urls` puts first."""
    with _needed_for("using HDFS"):
        return str(system._parse_url(url)[1])


def enclosing_transforms(pipeline: beam.Pipeline) -> list[Any]:
    """The composite transforms that are being expanded, innermost first."""
    with _needed_for("finding an MLTransform's artifacts"):
        return [step.transform for step in reversed(pipeline.transforms_stack)]


def artifact_location(ml_transform: Any) -> str:
    """The folder that an `MLTransform` was given."""
    with _needed_for("finding an MLTransform's artifacts"):
        return str(ml_transform._parent_artifact_location)


def set_read_size(stream: Any, size: int) -> None:
    """Sets how much a stream of Google Cloud Storage asks for at once. Others ignore it."""
    if hasattr(stream, "_chunk_size"):
        stream._chunk_size = size
