"""Stand-ins for storage.

They keep Beam's own `match` and buffered streams, and count what is fetched.
"""

import contextlib
import dataclasses
import io
import os
import posixpath
import shutil
import time
from pathlib import Path
from types import SimpleNamespace

from apache_beam.io import filesystemio, hadoopfilesystem
from apache_beam.io.filesystem import BeamIOError, FileMetadata, FileSystem
from apache_beam.io.filesystems import FileSystems


@dataclasses.dataclass
class Store:
    """`put` and `files` go round the package, by names under `root`."""

    root: str
    put: object
    files: object
    folder: Path | None = None  # where the files really are, if they have permissions
    flags: tuple = ()
    traffic: SimpleNamespace | None = None

    def __truediv__(self, name):
        return f"{self.root}/{name}"


def local(folder, monkeypatch):
    def put(name, data):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)

    def files():
        return {
            path.relative_to(folder).as_posix(): path.read_bytes()
            for path in folder.rglob("*")
            if path.is_file()
        }

    folder.mkdir()
    return Store(str(folder), put, files, folder)


def windows(folder, monkeypatch):
    """There, `rename` refuses a target that exists, and files have no owner to change."""
    rename = os.rename

    def refusing(source, target):
        if os.path.exists(target):
            raise FileExistsError(183, "Cannot create a file when that file already exists", target)
        rename(source, target)

    monkeypatch.setattr(os, "rename", refusing)
    monkeypatch.delattr(os, "chown", raising=False)
    return local(folder, monkeypatch)


def objects(folder, monkeypatch):
    monkeypatch.setattr(ObjectStore, "held", held := {})
    monkeypatch.setattr(ObjectStore, "traffic", traffic := SimpleNamespace(requests=0, bytes=0))
    root = "objects://bucket"
    return Store(
        root,
        lambda name, data: held.update({f"{root}/{name}": (data, time.time())}),
        lambda: {path.removeprefix(f"{root}/"): data for path, (data, _) in held.items()},
        traffic=traffic,
    )


def hdfs(folder, monkeypatch):
    """Beam's own `HadoopFileSystem`, over a client that keeps its files in a folder."""
    client = _WebHdfs(folder.parent)
    package = SimpleNamespace(InsecureClient=lambda *_, **__: client, HdfsError=_HdfsError)
    monkeypatch.setattr(hadoopfilesystem, "hdfs", package)
    monkeypatch.setattr(
        FileSystems,
        "_pipeline_options",
        {"hdfs_host": "localhost", "hdfs_port": 1, "hdfs_user": "u"},
    )
    flags = "--hdfs_host=localhost", "--hdfs_port=1", "--hdfs_user=u"
    return dataclasses.replace(
        local(folder, monkeypatch),
        root=f"hdfs://{folder.name}",
        flags=flags,
        traffic=client.traffic,
    )


class ObjectStore(FileSystem):
    """As S3 is through Beam: no folders, listing by prefix, 16 MiB read buffers, and no upload
    without bytes.
    """

    held = traffic = None

    @classmethod
    def scheme(cls):
        return "objects"

    def has_dirs(self):
        return False

    def _list(self, prefix):
        self.traffic.requests += 1
        found = sorted(item for item in self.held.items() if item[0].startswith(prefix))
        return [FileMetadata(path, len(data), modified) for path, (data, modified) in found]

    def exists(self, path):
        self.traffic.requests += 1
        return path in self.held

    def metadata(self, path):
        if not self.exists(path):
            raise BeamIOError("Metadata operation failed", {path: "404"})
        return FileMetadata(path, len(self.held[path][0]), self.held[path][1])

    def open(self, path, mime_type=None, compression_type=None):
        def get_range(start, end):
            self.traffic.requests += 1
            self.traffic.bytes += end - start
            return self.held[path][0][start:end]

        downloader = SimpleNamespace(size=self.metadata(path).size_in_bytes, get_range=get_range)
        return io.BufferedReader(filesystemio.DownloaderStream(downloader), 16 << 20)

    def create(self, path, mime_type=None, compression_type=None):
        data = bytearray()

        def finish():
            self.traffic.requests += 1
            if not data:
                raise RuntimeError("MalformedXML: an upload needs at least one part")
            self.held[path] = bytes(data), time.time()

        return io.BufferedWriter(
            filesystemio.UploaderStream(SimpleNamespace(put=data.extend, finish=finish))
        )

    def rename(self, sources, targets):
        for source, target in zip(sources, targets, strict=True):
            self.traffic.requests += 2
            self.held[target] = self.held.pop(source)[0], time.time()

    def delete(self, paths):
        self.traffic.requests += 1
        for path in paths:
            self.held.pop(path, None)

    join = staticmethod(posixpath.join)
    split = staticmethod(posixpath.split)
    mkdirs = copy = size = last_updated = checksum = None


class _HdfsError(Exception):
    def __init__(self, message, exception=None):
        super().__init__(message)
        self.exception = exception


class _WebHdfs:
    def __init__(self, folder):
        self._folder, self.traffic = folder, SimpleNamespace(requests=0, bytes=0)

    def _at(self, path):
        self.traffic.requests += 1
        return self._folder / path.lstrip("/")

    def status(self, path, strict=True):
        if (path := self._at(path)).exists():
            return self._status(path)
        if strict:
            raise _HdfsError(f"File does not exist: {path}", "FileNotFoundException")

    def _status(self, path):
        status = path.stat()
        return {
            "type": "DIRECTORY" if path.is_dir() else "FILE",
            "length": 0 if path.is_dir() else status.st_size,
            "modificationTime": status.st_mtime * 1000,
            "permission": f"{status.st_mode & 0o777:o}",
        }

    def list(self, path, status):
        if not (path := self._at(path)).is_dir():
            raise _HdfsError(f"{path} is not a directory.")
        return [(child.name, self._status(child)) for child in path.iterdir()]

    def read(self, path, offset, length):
        self.traffic.bytes += length
        with self._at(path).open("rb") as file:
            file.seek(offset)
            return contextlib.nullcontext(io.BytesIO(file.read(length)))

    def write(self, path):
        (path := self._at(path)).parent.mkdir(parents=True, exist_ok=True)
        return path.open("xb")

    def rename(self, source, target):
        if (target := self._at(target)).exists() or not target.parent.exists():
            raise _HdfsError(f"Unable to rename to {target}")
        self._at(source).rename(target)

    def set_permission(self, path, permission):
        self._at(path).chmod(int(permission, 8))

    def delete(self, path, recursive):
        (shutil.rmtree if (path := self._at(path)).is_dir() else os.remove)(path)
