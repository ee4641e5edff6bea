"""How each kind of remote storage lists, replaces and removes files.

Beam's file systems read and write the bytes, and make the clients from the pipeline's options. For
the rest we call those clients ourselves, since Beam's own methods lose files or errors. Each class
says how.
"""

import contextlib
import posixpath
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from beam_quantiles import beam_internals
from beam_quantiles.storage.local import Entry

Item = TypeVar("Item")
_THREADS = 10  # as many connections as the clients keep open
_SECONDS_BETWEEN_POLLS = 0.5


def in_parallel(function: Callable[[Item], object], items: Sequence[Item]) -> None:
    """Calls a function on each item in threads, for requests that mostly wait."""
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(function, items))


class Store:
    """Any object store that Beam has a file system for.

    It has no folders, and replaces a file in one step.
    """

    def __init__(self, system: Any, path: str) -> None:
        """`path` is one that it will be asked about."""
        self.system = system

    def entry(self, path: str) -> Entry | None:
        is_bucket = "/" not in path.partition("://")[2]
        if is_bucket or not self.system.exists(path):
            return None
        return _entry_of(self.system.metadata(path))

    def listing(self, prefix: str, descend: Callable[[str], bool]) -> list[Entry]:
        # Consoles and Hadoop leave empty objects in the place of folders.
        return [
            entry for entry in self._objects(prefix) if not entry.path.endswith(("/", "_$folder$"))
        ]

    def identity(self, path: str) -> object:
        return path.rstrip("/")

    def replace(self, source: str, target: str) -> None:
        self.system.rename([source], [target])

    def remove(self, path: str) -> None:
        paths = [entry.path for entry in self._objects(path)]
        inside = [each for each in paths if each == path or each.startswith(f"{path}/")]
        if inside:
            self._delete(inside)

    def _objects(self, prefix: str) -> list[Entry]:
        return [_entry_of(metadata) for metadata in beam_internals.list_files(self.system, prefix)]

    def _delete(self, paths: list[str]) -> None:
        self.system.delete(paths)


class S3(Store):
    """Beam ends a listing at an empty page, or at a 404, although more pages may follow."""

    def _objects(self, prefix: str) -> list[Entry]:
        bucket, _, key_prefix = prefix.removeprefix("s3://").partition("/")
        paginator = beam_internals.s3_client(self.system).get_paginator("list_objects_v2")
        return [
            Entry(f"s3://{bucket}/{item['Key']}", item["Size"], item["LastModified"].timestamp())
            for page in paginator.paginate(Bucket=bucket, Prefix=key_prefix)
            for item in page.get("Contents", ())
        ]


class CloudStorage(Store):
    """Google's.

    Beam deletes one file after another, and takes each name for a pattern, so `run[1]/a` stays.
    """

    def __init__(self, system: Any, path: str) -> None:
        super().__init__(system, path)
        self._gcs = beam_internals.gcs_io(system)

    def replace(self, source: str, target: str) -> None:
        self._gcs.copy(source, target)
        self._gcs.delete(source)

    def _delete(self, paths: list[str]) -> None:
        in_parallel(self._gcs.delete, paths)


class Azure(Store):
    """Beam raises for a blob that is missing, and deletes a copy's source before the copy is done.

    It also ignores the account in a path, and would read the same names in the one that its options
    give.
    """

    def __init__(self, system: Any, path: str) -> None:
        super().__init__(system, path)
        self._service = beam_internals.azure_client(system)
        account = path.removeprefix("azfs://").partition("/")[0]
        if self._service.account_name not in (None, account):
            raise OSError(
                f"{path}: Beam's Azure options are for the account {self._service.account_name!r}"
            )

    def entry(self, path: str) -> Entry | None:
        from azure.core.exceptions import ResourceNotFoundError

        container, name = _container_and_name(path)
        if not name:
            return None
        try:
            blob = self._service.get_blob_client(container, name).get_blob_properties()
        except ResourceNotFoundError:
            return None
        return (
            None
            if _is_azure_folder(blob)
            else Entry(path, blob.size, blob.last_modified.timestamp())
        )

    def replace(self, source: str, target: str) -> None:
        source_blob = self._service.get_blob_client(*_container_and_name(source))
        target_blob = self._service.get_blob_client(*_container_and_name(target))
        status = target_blob.start_copy_from_url(source_blob.url)["copy_status"]
        while status == "pending":
            time.sleep(_SECONDS_BETWEEN_POLLS)
            status = target_blob.get_blob_properties().copy.status
        if status != "success":
            raise OSError(f"{target}: the copy into its place ended as {status!r}")
        source_blob.delete_blob()

    def listing(self, prefix: str, descend: Callable[[str], bool]) -> list[Entry]:
        return [entry for entry in self._objects(prefix) if not entry.path.endswith("/")]

    def _objects(self, prefix: str) -> list[Entry]:
        container, name_prefix = _container_and_name(prefix)
        root = prefix.removesuffix(name_prefix).rstrip("/")
        blobs = self._service.get_container_client(container).list_blobs(
            name_prefix or None, include=["metadata"]
        )
        return [
            Entry(f"{root}/{blob.name}", blob.size, blob.last_modified.timestamp())
            for blob in blobs
            if not _is_azure_folder(blob)
        ]

    def _delete(self, paths: list[str]) -> None:
        from azure.core.exceptions import ResourceNotFoundError

        def delete(path: str) -> None:
            with contextlib.suppress(ResourceNotFoundError):
                self._service.get_blob_client(*_container_and_name(path)).delete_blob()

        in_parallel(delete, paths)


class Hdfs(Store):
    """It has folders, and renames onto nothing that exists.

    Beam shows a folder as an empty file, and takes any error for a file that is missing.
    """

    def __init__(self, system: Any, path: str) -> None:
        super().__init__(system, path)
        self._client = beam_internals.hdfs_client(system)

    def entry(self, path: str) -> Entry | None:
        status = self._status(path)
        return _hdfs_entry(path, status) if status and not _is_hdfs_folder(status) else None

    def listing(self, prefix: str, descend: Callable[[str], bool]) -> list[Entry]:
        top = prefix.rpartition("/")[0]
        waiting = [top] if _is_hdfs_folder(self._status(f"{top}/")) else []
        files = []
        while waiting:
            folder = waiting.pop()
            for name, status in self._client.list(self._inner_path(f"{folder}/"), status=True):
                path = f"{folder}/{name}"
                if not path.startswith(prefix):
                    continue
                if not _is_hdfs_folder(status):
                    files.append(_hdfs_entry(path, status))
                elif descend(path):
                    waiting.append(path)
        return files

    def identity(self, path: str) -> object:
        return "hdfs", posixpath.normpath("/" + path.removeprefix("hdfs://").lstrip("/"))

    def replace(self, source: str, target: str) -> None:
        old = self._status(target)
        if _is_hdfs_folder(old):
            raise IsADirectoryError(f"{target} is a folder")
        source = self._inner_path(source)
        target = self._inner_path(target)
        if old is None:
            self._client.rename(source, target)
            return
        aside = f"{source}.old"
        self._client.set_permission(source, old["permission"])
        self._client.rename(target, aside)
        try:
            self._client.rename(source, target)
        except BaseException:
            self._client.rename(aside, target)
            raise
        self._client.delete(aside, recursive=False)

    def remove(self, path: str) -> None:
        if self._status(path):
            self._client.delete(self._inner_path(path), recursive=True)

    def _status(self, path: str) -> dict[str, Any] | None:
        """The status of a path. None only if there is nothing at it."""
        try:
            return dict(self._client.status(self._inner_path(path)))
        except Exception as error:
            if getattr(error, "exception", None) == "FileNotFoundException":
                return None
            raise

    def _inner_path(self, path: str) -> str:
        return beam_internals.hdfs_path(self.system, path)


_BY_SCHEME: dict[str, type[Store]] = {"s3": S3, "gs": CloudStorage, "azfs": Azure, "hdfs": Hdfs}


def of(system: Any, path: str) -> Store:
    """The store for one of Beam's file systems, and a path on it."""
    if system.scheme() not in _BY_SCHEME and system.has_dirs():
        raise OSError(
            f"{path}: of the remote file systems that have folders, only HDFS is supported"
        )
    return _BY_SCHEME.get(system.scheme(), Store)(system, path)


def _entry_of(metadata: Any) -> Entry:
    return Entry(metadata.path, metadata.size_in_bytes, metadata.last_updated_in_seconds)


def _container_and_name(path: str) -> tuple[str, str]:
    """The container and the name in `azfs://account/container/name`."""
    _, _, within_account = path.removeprefix("azfs://").partition("/")
    container, _, name = within_account.partition("/")
    return container, name


def _is_azure_folder(blob: Any) -> bool:
    """An account with a hierarchical namespace lists its folders as empty blobs."""
    return bool((blob.metadata or {}).get("hdi_isfolder") == "true")


def _is_hdfs_folder(status: dict[str, Any] | None) -> bool:
    return status is not None and status["type"] == "DIRECTORY"


def _hdfs_entry(path: str, status: dict[str, Any]) -> Entry:
    return Entry(path, status["length"], status["modificationTime"] / 1000)
