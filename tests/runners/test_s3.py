"""The contract of all storage, on moto."""

import uuid
from types import SimpleNamespace

import boto3
import botocore.client
import botocore.response
import pytest
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from stores import Store
from test_storage import *  # noqa: F403


@pytest.fixture
def store(s3, monkeypatch):
    client = boto3.client("s3", "us-east-1", endpoint_url=s3, aws_access_key_id="a", aws_secret_access_key="b")
    client.create_bucket(Bucket=(bucket := uuid.uuid4().hex))
    flags = [
        f"--s3_endpoint_url={s3}",
        "--s3_access_key_id=a",
        "--s3_secret_access_key=b",
        "--s3_region_name=us-east-1",
    ]
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions(flags))
    traffic, call = SimpleNamespace(requests=0, bytes=0), botocore.client.BaseClient._make_api_call

    def counting(caller, operation, arguments):
        traffic.requests += caller is not client
        return call(caller, operation, arguments)

    def counting_bytes(body, amt=None, read=botocore.response.StreamingBody.read):
        """Beam asks S3 for all the rest of a file, and hangs up when it seeks. What it takes till then counts."""
        traffic.bytes += len(data := read(body, amt))
        return data

    def files():
        names = [item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {name: client.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names}

    def put(name, data):
        client.put_object(Bucket=bucket, Key=name, Body=data)

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", counting)
    monkeypatch.setattr(botocore.response.StreamingBody, "read", counting_bytes)
    return Store(f"s3://{bucket}", put, files, flags=flags, traffic=traffic)
