"""What goes over the wire, against a stub that can misbehave as real stores do."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from icemeta.errors import FileExists, FileMissing, InvalidArgument, StorageError, Unsupported
from icemeta.storage import open_storage

pytest.importorskip("s3fs")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def serve(self):
        store, path = self.server, self.path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        store.requests.append((self.command, path, self.headers))
        store.on_request(self)
        status, data, tag = store.answers.get((self.command, path), (200, b"", None))
        if (self.command, path) in store.answers:
            del store.answers[self.command, path]
        elif self.command == "PUT":
            if self.headers["If-None-Match"] and path in store.objects and store.refusal:
                status = store.refusal
            else:
                store.objects[path] = (body, self.headers["x-amz-meta-icemeta-writer"])
                if path in store.lose_reply:
                    store.lose_reply.remove(path)
                    status = 500
        elif self.command == "DELETE":
            store.objects.pop(path, None)
        elif path in store.objects:
            data, tag = store.objects[path]
        else:
            status = 404
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        if tag:
            self.send_header("x-amz-meta-icemeta-writer", tag)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    do_GET = do_PUT = do_HEAD = do_DELETE = serve

    def log_message(self, *_):
        pass


class Store(ThreadingHTTPServer):
    request_queue_size = 64
    block_on_close = False


@pytest.fixture
def store():
    with Store(("127.0.0.1", 0), Handler) as store:
        store.objects, store.answers, store.requests, store.lose_reply = {}, {}, [], set()
        store.refusal, store.on_request = 412, lambda _: None
        store.properties = {
            "s3.endpoint": f"http://127.0.0.1:{store.server_port}",
            "s3.access-key-id": "key",
            "s3.secret-access-key": "secret",
            "s3.session-token": "t0ps3cret",
            "s3.region": "eu-north-1",
        }
        store.storage = open_storage(store.properties)
        threading.Thread(target=store.serve_forever, args=(0.01,), daemon=True).start()
        yield store
        store.shutdown()


def test_files_are_fetched_together_with_one_request_each(store):
    store.objects = {f"/bucket/db//m{number}": (b"%d" % number, None) for number in range(8)}
    all_arrived = threading.Barrier(8, timeout=30)
    store.on_request = lambda _: all_arrived.wait()
    fetched = store.storage.read_many(f"s3a://bucket/db//m{number}" for number in range(8))
    assert list(fetched) == [b"%d" % number for number in range(8)]
    assert sorted(request[:2] for request in store.requests) == [("GET", path) for path in store.objects]
    assert "/eu-north-1/s3/" in store.requests[0][2]["Authorization"]


def test_a_404_without_a_body_means_absent(store):
    assert not store.storage.exists("s3n://bucket/absent")
    with pytest.raises(FileMissing, match="s3://bucket/absent"):
        store.storage.read("s3://bucket/absent")


@pytest.mark.parametrize("refusal", [None, 501])
def test_a_store_that_ignores_or_lacks_conditional_puts_cannot_create(store, refusal):
    store.refusal = refusal
    with pytest.raises(Unsupported, match="conditional puts"):
        store.storage.create("s3://bucket/t/v1", b"x")
    assert store.objects == {}


def test_a_put_that_landed_and_was_repeated_has_not_lost_to_itself(store):
    store.lose_reply.add("/bucket/t/v1")
    store.storage.create("s3://bucket/t/v1", b"x")
    assert [method for method, path, _ in store.requests if path == "/bucket/t/v1"] == ["PUT", "PUT", "HEAD"]


def test_a_put_that_meets_another_in_flight_is_repeated_and_can_lose(store):
    store.objects["/bucket/t/v1"] = (b"x", "rival")
    store.answers["PUT", "/bucket/t/v1"] = (409, b"", None)
    with pytest.raises(FileExists):
        store.storage.create("s3://bucket/t/v1", b"x")


def test_a_refusal_is_no_absence_and_quotes_no_secret(store):
    reply = b"<Error><Code>InvalidToken</Code><Message>bad token t0ps3cret</Message></Error>"
    store.answers["GET", "/bucket/f"] = (403, reply, None)
    with pytest.raises(StorageError, match=r"s3://bucket/f: bad token \*\*\* \(InvalidToken\)") as caught:
        store.storage.read("s3://bucket/f")
    assert not isinstance(caught.value, FileMissing)
    assert "secret" not in repr(store.storage)


def test_a_provider_is_asked_for_each_requests_credentials(store):
    keys = iter(["first", "renewed"])
    storage = open_storage(store.properties, credentials=lambda _: {"s3.access-key-id": next(keys)})
    storage.write("s3://bucket/f", b"")
    storage.write("s3://bucket/f", b"")
    sent = [headers for _, _, headers in store.requests]
    assert [h["Authorization"].split("Credential=")[1].split("/")[0] for h in sent] == ["first", "renewed"]
    assert [h["X-Amz-Security-Token"] for h in sent] == [None, None]


def test_virtual_addressing_puts_the_bucket_in_the_host(store):
    # The stub is also the proxy, so the host's name is never looked up.
    virtual = {"s3.endpoint": "http://store.invalid", "s3.force-virtual-addressing": "true"}
    storage = open_storage(store.properties | virtual | {"s3.proxy-uri": store.properties["s3.endpoint"]})
    storage.write("s3://bucket/f", b"")
    assert list(store.objects) == ["http://bucket.store.invalid/f"]


def test_half_a_key_pair_is_refused(store):
    with pytest.raises(InvalidArgument, match="go together"):
        open_storage(store.properties | {"s3.secret-access-key": ""}).read("s3://bucket/f")
