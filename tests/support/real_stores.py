"""An empty bucket or folder on each real server, reached through the maker's own client."""

import dataclasses
import functools
import os
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace

import boto3
import botocore.client
import botocore.response
import hdfs as webhdfs
from apache_beam.internal.gcp import auth
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions
from azure.storage.blob import BlobServiceClient, ContainerClient
from google.cloud import storage as cloud_storage

from support.servers import server
from support.stores import Store

AZURE_ACCOUNT, AZURE_KEY = "tests", "a2V5IGZvciB0ZXN0cw=="


@dataclasses.dataclass
class RealStore(Store):
    use_short_pages: Callable[[], None] = lambda: None
    later_page: str = ""  # what the URL of a listing's later request has in it


def start_s3(folder):
    return server(
        lambda port: [sys.executable, "-m", "moto.server", "--host", "localhost", "--port", port]
    )


def start_gcs(folder):
    program = [
        os.environ["BEAM_QUANTILES_FAKE_GCS"],
        "-backend=memory",
        "-scheme=http",
        "-host=127.0.0.1",
    ]
    return server(lambda port: [*program, f"-port={port}", f"-public-host=localhost:{port}"])


def start_azure(folder):
    program = [
        "node",
        os.environ["BEAM_QUANTILES_AZURITE"],
        "--blobHost=127.0.0.1",
        "--disableTelemetry",
    ]
    flags = ["--inMemoryPersistence", "--skipApiVersionCheck", "--silent"]
    accounts = {"AZURITE_ACCOUNTS": f"{AZURE_ACCOUNT}:{AZURE_KEY}"}
    return server(
        lambda port: [*program, *flags, f"--blobPort={port}"], cwd=folder, env=os.environ | accounts
    )


def start_hdfs(folder):
    program = ["java", "-cp", f"{os.environ['BEAM_QUANTILES_HADOOP_JARS']}/*"]
    source = Path(__file__).parents[1] / "runners" / "hdfs" / "Cluster.java"
    return server(lambda port: [*program, source, port, folder], cwd=folder)


def with_flags(monkeypatch, *flags):
    monkeypatch.setattr(FileSystems, "_pipeline_options", PipelineOptions(list(flags)))
    return flags


def with_keywords(monkeypatch, owner, method, **keywords):
    monkeypatch.setattr(owner, method, functools.partialmethod(getattr(owner, method), **keywords))


def s3(address, monkeypatch):
    endpoint = f"http://{address}"
    client = boto3.client(
        "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="a", aws_secret_access_key="b"
    )
    bucket = uuid.uuid4().hex
    client.create_bucket(Bucket=bucket)
    credentials = "--s3_access_key_id=a", "--s3_secret_access_key=b", "--s3_region_name=us-east-1"
    flags = with_flags(monkeypatch, f"--s3_endpoint_url={endpoint}", *credentials)
    traffic = SimpleNamespace(requests=0, bytes=0)
    listing_arguments = {}

    def counting(caller, operation, arguments, call=botocore.client.BaseClient._make_api_call):
        traffic.requests += caller is not client
        is_our_listing = caller is not client and operation == "ListObjectsV2"
        return call(caller, operation, arguments | (listing_arguments if is_our_listing else {}))

    def counting_bytes(body, amt=None, read=botocore.response.StreamingBody.read):
        """Beam asks S3 for all the rest of a file, and hangs up when it seeks.

        What it takes till then counts.
        """
        data = read(body, amt)
        traffic.bytes += len(data)
        return data

    def files():
        names = [item["Key"] for item in client.list_objects_v2(Bucket=bucket).get("Contents", [])]
        return {name: client.get_object(Bucket=bucket, Key=name)["Body"].read() for name in names}

    monkeypatch.setattr(botocore.client.BaseClient, "_make_api_call", counting)
    monkeypatch.setattr(botocore.response.StreamingBody, "read", counting_bytes)
    return RealStore(
        f"s3://{bucket}",
        lambda name, data: client.put_object(Bucket=bucket, Key=name, Body=data),
        files,
        flags=flags,
        traffic=traffic,
        use_short_pages=lambda: listing_arguments.update(MaxKeys=2),
        later_page="continuation-token=",
    )


def gcs(address, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://{address}")
    # Anonymous, without looking for any.
    monkeypatch.setattr(auth, "get_service_credentials", lambda _: None)
    client = cloud_storage.Client.create_anonymous_client()
    bucket = client.create_bucket(uuid.uuid4().hex, project="tests")
    return RealStore(
        f"gs://{bucket.name}",
        lambda name, data: bucket.blob(name).upload_from_string(data),
        lambda: {
            blob.name: bucket.blob(blob.name).download_as_bytes()
            for blob in client.list_blobs(bucket)
        },
        flags=with_flags(monkeypatch),
        use_short_pages=lambda: with_keywords(
            monkeypatch, cloud_storage.Client, "list_blobs", page_size=2
        ),
        later_page="pageToken=",
    )


def azure(address, monkeypatch):
    endpoint = f"http://{address.replace('localhost', '127.0.0.1')}/{AZURE_ACCOUNT}"
    connection = f"AccountName={AZURE_ACCOUNT};AccountKey={AZURE_KEY};BlobEndpoint={endpoint}"
    container = BlobServiceClient.from_connection_string(connection).create_container(
        uuid.uuid4().hex
    )
    return RealStore(
        f"azfs://{AZURE_ACCOUNT}/{container.container_name}",
        lambda name, data: container.upload_blob(name, data, overwrite=True),
        lambda: {
            name: container.download_blob(name).readall() for name in container.list_blob_names()
        },
        flags=with_flags(monkeypatch, f"--azure_connection_string={connection}"),
        use_short_pages=lambda: with_keywords(
            monkeypatch, ContainerClient, "list_blobs", results_per_page=2
        ),
        later_page="marker=",
    )


def hdfs(address, monkeypatch):
    client = webhdfs.InsecureClient(f"http://{address}", user="tests")
    for _ in range(600):
        if has_started(client):
            break
        time.sleep(0.1)
    root = f"/{uuid.uuid4().hex}"
    client.makedirs(root)

    def files():
        found = {}
        for folder, _, names in client.walk(root):
            for name in names:
                with client.read(f"{folder}/{name}") as stream:
                    found[f"{folder}/{name}".removeprefix(f"{root}/")] = stream.read()
        return found

    host, port = address.split(":")
    store = RealStore(
        f"hdfs:/{root}",
        lambda name, data: client.write(f"{root}/{name}", data, overwrite=True),
        files,
        flags=with_flags(
            monkeypatch, f"--hdfs_host={host}", f"--hdfs_port={port}", "--hdfs_user=tests"
        ),
        later_page="/later",  # it lists a folder at a time
    )
    store.client = client
    return store


def has_started(client):
    try:
        return client.status("/ready", strict=False) is not None
    except (webhdfs.HdfsError, OSError):
        return False
