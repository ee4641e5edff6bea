"""Beam's options as the command takes them, and what each runner needs beyond them."""

import logging
import tempfile
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
    SparkRunnerOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle

from beam_quantiles import storage
from beam_quantiles.cli import staging
from beam_quantiles.cli.arguments import Parser
from beam_quantiles.core.errors import DataError, UsageError

_WEEK = 7 * 24 * 3600


def beam_parser() -> Parser:
    """A parser of every option that Beam has."""
    parser = Parser(add_help=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    return parser


class Runner:
    def __init__(self, beam_args: list[str], verbose: bool) -> None:
        if unknown := beam_parser().parse_known_args(beam_args)[1]:
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}")
        self.options, self._verbose = PipelineOptions(beam_args), verbose
        name = self.options.view_as(StandardOptions).runner or ""
        self._name = name.rpartition(".")[2].lower().removesuffix("runner")
        self.in_process = self._name in ("", "direct", "switchingdirect", "fnapi")
        self.is_dataflow = self._name == "dataflow"
        if self.is_dataflow and not self.options.view_as(GoogleCloudOptions).temp_location:
            raise UsageError("Dataflow needs --temp_location, through which the results come back")
        if self.is_dataflow and not verbose:
            logging.disable(logging.NOTSET)
            logging.basicConfig(level=logging.ERROR, format="%(message)s", force=True)
            logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.INFO)  # the job's address and progress

    @property
    def only_builds(self) -> bool:
        """Whether the job is checked or saved as a template, and not run."""
        cloud, test = self.options.view_as(GoogleCloudOptions), self.options.view_as(TestOptions)
        return self.is_dataflow and bool(test.dry_run or cloud.template_location)

    @property
    def temp_location(self) -> str:
        return storage.absolute(self.options.view_as(GoogleCloudOptions).temp_location or tempfile.gettempdir())

    @property
    def may_share_disk(self) -> bool:
        """False where the workers surely have disks of their own: on Dataflow, and in Docker."""
        if self.is_dataflow or self.in_process:
            return self.in_process
        if environment := self.options.view_as(PortableOptions).environment_type:
            return bool(environment.upper() != "DOCKER")
        if self._name == "flink":
            return self.options.view_as(FlinkRunnerOptions).flink_master in ("[auto]", "[local]")
        if self._name == "spark":
            return bool(self.options.view_as(SparkRunnerOptions).spark_master_url.startswith("local"))
        return self._name != "portable"

    @property
    def may_have_files(self) -> bool:
        """Whether such workers could still find local input: in the user's image, on a stand-in, or never asked to."""
        image = self.options.view_as(WorkerOptions).sdk_container_image
        stand_in = self.is_dataflow and storage.is_local(self.temp_location)
        return bool(image or self.options.view_as(PortableOptions).environment_config or stand_in or self.only_builds)

    def prepare(self, scratch: str) -> Any:
        """Completes the options, and returns the `runner` argument of `beam.Pipeline`."""
        given = self.options.get_all_options(drop_default=True)
        if self.in_process:
            # Beam's DirectRunner would download Prism; a bare FnApiRunner would give worker processes no options.
            level = {"default_sdk_harness_log_level": "INFO" if self._verbose else "CRITICAL"}
            info = beam_provision_api_pb2.ProvisionInfo(
                pipeline_options=JobServiceHandle.encode_pipeline_options(level | given)
            )
            return fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(info))
        portable = self.options.view_as(PortableOptions)
        if not self.is_dataflow and "job_server_timeout" not in given:
            _check_endpoint(portable.job_endpoint)
            portable.job_server_timeout = _WEEK  # Beam's five minutes are a deadline for the whole job
        if staging.is_needed(self.options):
            self.options.view_as(SetupOptions).extra_packages = [staging.build_wheel(scratch)]
        return None


def _check_endpoint(endpoint: str | None) -> None:
    """The long deadline would also apply to reaching a job server that is not there."""
    if endpoint and endpoint != "embed":
        with grpc.insecure_channel(endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=60)
            except grpc.FutureTimeoutError:
                raise DataError(f"no job server answers at {endpoint}") from None
