"""Beam's options as the command takes them, and what each runner needs beyond them."""

import argparse
import logging
import tempfile
from typing import Any

import grpc
from apache_beam.options.pipeline_options import (
    DirectOptions,
    FlinkRunnerOptions,
    GoogleCloudOptions,
    PipelineOptions,
    PortableOptions,
    SparkRunnerOptions,
    StandardOptions,
    TestOptions,
    WorkerOptions,
)

from beam_quantiles import beam_internals, storage
from beam_quantiles.cli.main import say
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.integrations import beam_flags, staging

_WEEK = 7 * 24 * 3600


class Runner:
    """Where a command's job runs.

    Attributes:
        options: Beam's.
        in_process: Whether it is Beam's local runner.
        is_dataflow: Whether it is Dataflow.
    """

    def __init__(self, args: argparse.Namespace, beam_args: list[str]) -> None:
        passed_on = " ".join(beam_flags.for_the_job_server(beam_args, vars(args)))
        self._args = args
        self.options = PipelineOptions(beam_args)
        class_path = self.options.view_as(StandardOptions).runner or ""
        self._name = class_path.rpartition(".")[2].lower().removesuffix("runner")
        self.in_process = self._name in ("", "direct", "switchingdirect", "fnapi")
        self.is_dataflow = self._name == "dataflow"
        if passed_on:
            say(f"Passed on to the runner, which ignores those that it does not know: {passed_on}")
        if self.is_dataflow and not self.options.view_as(GoogleCloudOptions).temp_location:
            raise UsageError("Dataflow needs --temp_location, through which the results come back")
        if self.is_dataflow and not args.verbose:
            logging.disable(logging.NOTSET)
            logging.basicConfig(level=logging.ERROR, format="%(message)s", force=True)
            # The job's address and progress.
            logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.INFO)

    @property
    def only_builds(self) -> bool:
        """Whether the job is checked or saved as a template, and not run."""
        is_dry_run = self.options.view_as(TestOptions).dry_run
        is_template = self.options.view_as(GoogleCloudOptions).template_location
        return self.is_dataflow and bool(is_dry_run or is_template)

    @property
    def reads_in_this_process(self) -> bool:
        mode = self.options.view_as(DirectOptions).direct_running_mode
        return self.in_process and mode != "multi_processing"

    @property
    def temp_location(self) -> str:
        given = self.options.view_as(GoogleCloudOptions).temp_location
        return storage.absolute(given or tempfile.gettempdir())

    @property
    def may_share_disk(self) -> bool:
        """False where the workers surely have disks of their own: on Dataflow, and in Docker."""
        if self.is_dataflow or self.in_process:
            return self.in_process
        environment = self.options.view_as(PortableOptions).environment_type
        if environment:
            return bool(environment.upper() != "DOCKER")
        if self._name == "flink":
            return self.options.view_as(FlinkRunnerOptions).flink_master in ("[auto]", "[local]")
        if self._name == "spark":
            master = self.options.view_as(SparkRunnerOptions).spark_master_url
            return bool(master.startswith("local"))
        return self._name != "portable"

    @property
    def may_have_files(self) -> bool:
        """Whether workers with disks of their own could still find local input."""
        has_own_image = (
            self.options.view_as(WorkerOptions).sdk_container_image
            or self.options.view_as(PortableOptions).environment_config
        )
        is_a_mock = self.is_dataflow and storage.is_local(self.temp_location)
        return bool(has_own_image or is_a_mock or self.only_builds)

    def prepare(self) -> Any:
        """Completes the options, and returns the `runner` argument of `beam.Pipeline`."""
        given = self.options.get_all_options(drop_default=True)
        if self.in_process:
            if self.reads_in_this_process:
                return "FnApiRunner"  # Beam's DirectRunner would download Prism
            level = {"default_sdk_harness_log_level": "INFO" if self._args.verbose else "CRITICAL"}
            return beam_internals.runner_of_processes(level | given)
        portable = self.options.view_as(PortableOptions)
        if not self.is_dataflow and "job_server_timeout" not in given:
            _check_endpoint(portable.job_endpoint)
            # Up to Beam 2.78, its five minutes can be a deadline for the whole job.
            portable.job_server_timeout = _WEEK
        uses_s3 = "s3://" in f"{vars(self._args)} {self.temp_location}".lower()
        staging.stage_package(self.options, fast=self._args.fast_workers, s3=uses_s3)
        return None


def _check_endpoint(endpoint: str | None) -> None:
    """The long deadline would also apply to reaching a job server that is not there."""
    if endpoint and endpoint != "embed":
        with grpc.insecure_channel(endpoint) as channel:
            try:
                grpc.channel_ready_future(channel).result(timeout=60)
            except grpc.FutureTimeoutError:
                raise DataError(f"no job server answers at {endpoint}") from None
