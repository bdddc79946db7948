"""Objects on S3 and the stores that imitate it."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import IO, Any, BinaryIO, Generic, TypeVar, cast

from icemeta.errors import FileExists, FileMissing, StorageError, Unsupported
from icemeta.storage.locations import join, refuse_password, split
from icemeta.storage.protocol import CredentialProvider, FileInfo
from icemeta.storage.s3_client import REQUESTS_IN_FLIGHT, S3Client, client_for
from icemeta.storage.streams import RangeReader, UploadOnClose

T = TypeVar("T")

_BYTES_AHEAD = 64 << 20
_PART_BYTES = 32 << 20
_ATTEMPTS = 4
_WRITER_TAG = "icemeta-writer"


@dataclass(frozen=True, slots=True)
class _Object:
    client: S3Client
    bucket: str
    key: str

    async def request(self, operation: str, **parameters: Any) -> Any:
        return await self.client.request(operation, Bucket=self.bucket, Key=self.key, **parameters)

    async def put(self, data: bytes, **parameters: Any) -> None:
        await self.request("put_object", Body=data, **self.client.encryption, **parameters)

    async def get(self, **parameters: Any) -> bytes:
        for attempt in range(1, _ATTEMPTS + 1):
            body = (await self.request("get_object", **parameters))["Body"]
            try:
                return cast(bytes, await body.read())
            except Exception:
                # botocore repeats a request that fails, but not one whose body breaks off.
                if attempt == _ATTEMPTS:
                    raise
            finally:
                body.close()
        raise AssertionError("unreachable")


@dataclass(frozen=True, slots=True)
class _Pending(Generic[T]):
    future: Future[T]
    action: str
    location: str
    client: S3Client

    def result(self) -> T:
        try:
            return self.future.result()
        except Exception as error:
            # Not chained: a reply to a bad signature can quote the session token.
            raise _translate(error, self.action, self.location, self.client) from None


class _Taken(StorageError):
    """A conditional put found the key in use."""


@dataclass(frozen=True, slots=True)
class S3Storage:
    properties: Mapping[str, str] = field(repr=False)
    credentials: CredentialProvider | None = field(default=None, repr=False)

    def read(self, location: str) -> bytes:
        return self._start("read", location, _Object.get).result()

    def read_range(self, location: str, offset: int, length: int) -> bytes:
        async def fetch(target: _Object) -> bytes:
            try:
                return await target.get(Range=f"bytes={offset}-{offset + length - 1}")
            except Exception as error:
                if _status(error) == 416:
                    return b""
                raise

        if offset < 0:
            raise StorageError(f"Cannot read {location} at the offset {offset}")
        return self._start("read", location, fetch).result() if length > 0 else b""

    def read_many(self, locations: Iterable[str]) -> Iterator[bytes]:
        pending: deque[_Pending[bytes]] = deque()
        # Sizes are unknown until files arrive, so the window starts modest and then follows the largest one seen.
        window, largest = REQUESTS_IN_FLIGHT // 2, 1
        try:
            for location in locations:
                pending.append(self._start("read", location, _Object.get))
                while len(pending) >= window:
                    data = pending.popleft().result()
                    largest = max(largest, len(data))
                    window = max(2, min(REQUESTS_IN_FLIGHT, _BYTES_AHEAD // largest))
                    yield data
            while pending:
                yield pending.popleft().result()
        finally:
            for unwanted in pending:
                unwanted.future.cancel()

    def write(self, location: str, data: bytes) -> None:
        self._start("write", location, lambda target: target.put(data)).result()

    def create(self, location: str, data: bytes) -> None:
        self._require_conditional_put(location)
        tag = {_WRITER_TAG: os.urandom(16).hex()}
        try:
            self._start("create", location, partial(_put_if_absent, data=data, tag=tag)).result()
        except _Taken:
            raise FileExists(f"{location} exists already") from None

    def open_input(self, location: str) -> BinaryIO:
        return cast(BinaryIO, RangeReader(partial(self.read_range, location), self.size(location)))

    def open_output(self, location: str) -> BinaryIO:
        return cast(BinaryIO, UploadOnClose(partial(self._upload, location)))

    def size(self, location: str) -> int:
        return int(self._request("read", location, "head_object")["ContentLength"])

    def exists(self, location: str) -> bool:
        return self.stamp(location) is not None

    def stamp(self, location: str) -> str | None:
        try:
            head = self._request("read", location, "head_object")
        except FileMissing:
            return None
        return f"{head.get('ETag')}-{head['ContentLength']}-{head.get('LastModified')}"

    def delete(self, location: str) -> None:
        with suppress(FileMissing):
            self._request("delete", location, "delete_object")

    def list_files(self, folder: str) -> Iterator[FileInfo]:
        prefix = join(folder, "")
        start = len(_bucket_and_key(prefix)[1])
        for page in self._pages(prefix, self._list(prefix)):
            for item in page.get("Contents", ()):
                if not item["Key"].endswith("/"):
                    yield FileInfo(
                        prefix + item["Key"][start:], item["Size"], int(item["LastModified"].timestamp() * 1e3)
                    )

    def list_names(self, folder: str, prefixes: tuple[str, ...] = ("",)) -> list[str]:
        start = len(_bucket_and_key(join(folder, ""))[1])
        begun = {prefix: self._list(join(folder, prefix), Delimiter="/") for prefix in prefixes}
        keys: set[str] = set()
        for prefix, first in begun.items():
            for page in self._pages(join(folder, prefix), first, Delimiter="/"):
                keys.update(item["Key"] for item in page.get("Contents", ()))
                keys.update(item["Prefix"][:-1] for item in page.get("CommonPrefixes", ()))
        return sorted({key[start:] for key in keys} - {""})

    def _object(self, location: str) -> _Object:
        overrides = self.credentials(location) if self.credentials else {}
        properties = {**self.properties, **overrides}
        if "s3.access-key-id" in overrides:
            # A token is valid only with the key that it was issued for.
            properties |= {"s3.session-token": overrides.get("s3.session-token", ""), "client.session-token": ""}
        return _Object(client_for(properties), *_bucket_and_key(location))

    def _start(self, action: str, location: str, work: Callable[[_Object], Coroutine[Any, Any, T]]) -> _Pending[T]:
        target = self._object(location)
        future = asyncio.run_coroutine_threadsafe(work(target), target.client.loop)
        return _Pending(future, action, location, target.client)

    def _request(self, action: str, location: str, operation: str, **parameters: Any) -> Any:
        return self._start(action, location, lambda target: target.request(operation, **parameters)).result()

    def _list(self, prefix: str, **parameters: Any) -> _Pending[Any]:
        def work(target: _Object) -> Coroutine[Any, Any, Any]:
            return target.client.request("list_objects_v2", Bucket=target.bucket, Prefix=target.key, **parameters)

        return self._start("list", prefix, work)

    def _pages(self, prefix: str, first: _Pending[Any], **parameters: Any) -> Iterator[Any]:
        page = first.result()
        while page.get("IsTruncated"):
            following = self._list(prefix, ContinuationToken=page["NextContinuationToken"], **parameters)
            yield page
            page = following.result()
        yield page

    def _upload(self, location: str, file: IO[bytes], size: int) -> None:
        if size <= _PART_BYTES:
            self.write(location, file.read())
            return
        request = partial(self._request, "write", location)
        upload = request("create_multipart_upload", **self._object(location).client.encryption)["UploadId"]
        try:
            parts = []
            for number, part in enumerate(iter(partial(file.read, _PART_BYTES), b""), 1):
                reply = request("upload_part", UploadId=upload, PartNumber=number, Body=part)
                parts.append({"PartNumber": number, "ETag": reply["ETag"]})
            request("complete_multipart_upload", UploadId=upload, MultipartUpload={"Parts": parts})
        except StorageError:
            with suppress(StorageError):
                request("abort_multipart_upload", UploadId=upload)
            raise

    def _require_conditional_put(self, location: str) -> None:
        """Some stores ignore `If-None-Match` and overwrite, so see each bucket refuse once before relying on it."""
        target = self._object(location)
        if target.bucket in target.client.buckets_with_conditional_put:
            return

        async def refuses_second_put(probe: _Object) -> bool:
            await probe.put(b"first")
            try:
                await probe.put(b"second", IfNoneMatch="*")
            except Exception as error:
                if _status(error) not in (400, 412, 501):
                    raise
                return _status(error) == 412
            return False

        probe = join(split(location)[0], f"{os.urandom(16).hex()}.tmp")
        try:
            honoured = self._start("write", probe, refuses_second_put).result()
        finally:
            with suppress(StorageError):
                self.delete(probe)
        if not honoured:
            raise Unsupported(
                f"Cannot create {location} atomically: the store does not honour conditional puts, so two commits "
                "could overwrite each other. Keep tables there in a SQL or REST catalog."
            )
        target.client.buckets_with_conditional_put.add(target.bucket)


async def _put_if_absent(target: _Object, data: bytes, tag: dict[str, str]) -> None:
    repeated = False
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            return await target.put(data, IfNoneMatch="*", Metadata=tag)
        except Exception as error:
            repeated = repeated or _reply(error).get("ResponseMetadata", {}).get("RetryAttempts") != 0
            if _status(error) == 412:
                break
            # 409: another conditional put is under way, and may yet fail.
            if _status(error) != 409 or attempt == _ATTEMPTS:
                raise
            await asyncio.sleep(0.05 * attempt)
    if repeated:
        # When a reply is lost the put is sent again, and then finds our own object in its way.
        stored = (await target.request("head_object")).get("Metadata", {})
        if tag.items() <= {key.lower(): value for key, value in stored.items()}.items():
            return None
    raise _Taken


def _bucket_and_key(location: str) -> tuple[str, str]:
    refuse_password(location)
    bucket, _, key = location.partition("://")[2].partition("/")
    if not bucket:
        raise StorageError(f"{location} names no bucket: expected s3://bucket/key")
    return bucket, key


def _reply(error: Exception) -> Mapping[str, Any]:
    reply = getattr(error, "response", None)
    return reply if isinstance(reply, dict) else {}


def _status(error: Exception) -> int | None:
    return cast(int | None, _reply(error).get("ResponseMetadata", {}).get("HTTPStatusCode"))


def _translate(error: Exception, action: str, location: str, client: S3Client) -> StorageError:
    if isinstance(error, _Taken):
        return error
    details = _reply(error).get("Error", {})
    if _status(error) == 404 and action in ("read", "delete") and details.get("Code") != "NoSuchBucket":
        return FileMissing(f"{location} does not exist")
    reason = f"{details.get('Message') or 'refused'} ({details.get('Code')})" if details else str(error) or repr(error)
    if type(error).__name__ == "NoCredentialsError":
        reason = "no credentials were found. Set s3.access-key-id and s3.secret-access-key, or s3.anonymous=true"
    for secret in client.secrets:
        reason = reason.replace(secret, "***")
    return StorageError(f"Cannot {action} {location}: {reason}")
