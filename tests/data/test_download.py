"""The VEDAI download, against a server on the loopback interface."""

import io
import socket
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from rsjax.config import DataConfig
from rsjax.data.readers import vedai
from rsjax.errors import UserError

IDS = [f"{number:08}" for number in range(4)]
IMAGES = {
    f"Vehicules1024/{name}_{band}.png": f"{name}{band}".encode() * 900
    for name in IDS
    for band in ("co", "ir")
}
LABELS = {
    **{f"Annotations1024/{name}.txt": b"5 5 0 1 1 0 0 9 9 0 0 0 9 9\n" for name in IDS},
    **{f"Annotations1024/fold{n:02}.txt": "\n".join(IDS[1:]).encode() for n in range(1, 11)},
    **{f"Annotations1024/fold{n:02}test.txt": IDS[0].encode() for n in range(1, 11)},
}
PIECES = vedai.ARCHIVES["Vehicules1024"]


def tar(files, links=()):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, target in links:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, target
            archive.addfile(member)
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def split(archive):
    size = len(archive) // 5 + 7
    return {name: archive[index * size :][:size] for index, name in enumerate(PIECES)}


GOOD = {"Annotations1024.tar": tar(LABELS), **split(tar(IMAGES))}


class Mirror(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.removeprefix("/vedai/")
        self.server.requests.append(name)
        if name not in self.server.files:
            return self.send_error(404)
        content = self.server.files[name]
        self.send_response(200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[:100] if name == self.server.hang_up_on else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Mirror) as server:
        server.files, server.requests, server.hang_up_on = dict(GOOD), [], None
        monkeypatch.setenv("RSJAX_VEDAI_URL", f"http://127.0.0.1:{server.server_port}/vedai")
        monkeypatch.setenv("RSJAX_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def read_and_check():
    splits = vedai.read(DataConfig(name="vedai")).splits
    paths = [path for record in splits["test"] + splits["train"] for path in record.pixels]
    assert [path.read_bytes() for path in paths] == list(IMAGES.values())


def fetched_on_retry(mirror, message):
    """Fails with the message, then succeeds once the server is mended."""
    with pytest.raises(UserError, match=message):
        read_and_check()
    mirror.files, mirror.requests, mirror.hang_up_on = GOOD, [], None
    read_and_check()
    return tuple(mirror.requests)


def test_downloads_once_and_leaves_no_pieces(mirror, tmp_path):
    read_and_check()
    read_and_check()
    assert mirror.requests == list(GOOD)
    assert not list(tmp_path.rglob("*.tar*"))


def test_concurrent_jobs_share_one_download(mirror):
    with ThreadPoolExecutor(3) as pool:
        for job in [pool.submit(read_and_check) for _ in range(3)]:
            job.result()
    assert mirror.requests == list(GOOD)


def test_goes_on_after_a_missing_piece(mirror):
    del mirror.files[PIECES[3]]
    assert fetched_on_retry(mirror, "answered 404") == PIECES[3:]


def test_goes_on_after_a_broken_connection(mirror):
    mirror.hang_up_on = PIECES[2]
    assert fetched_on_retry(mirror, "connection broke") == PIECES[2:]


def test_a_web_page_is_not_kept(mirror):
    mirror.files[PIECES[1]] = b"\n<!DOCTYPE html><title>Sign in</title>"
    assert fetched_on_retry(mirror, "gave a web page") == PIECES[1:]


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("kept", [0, 1024, 3000])
def test_only_a_truncated_piece_is_fetched_again(mirror, name, kept):
    mirror.files[name] = GOOD[name][:kept]
    assert set(fetched_on_retry(mirror, f"{name} arrived damaged")) & {*PIECES, name} == (
        {name} if name in PIECES else {name, *PIECES}
    )


def test_only_a_garbled_piece_is_fetched_again(mirror):
    mirror.files[PIECES[2]] = b"x" * len(GOOD[PIECES[2]])
    assert fetched_on_retry(mirror, "arrived damaged") == PIECES[2:3]


def test_every_folds_images_must_arrive(mirror):
    mirror.files |= split(tar(dict(list(IMAGES.items())[:-1])))
    assert fetched_on_retry(mirror, "lack .*00000003_ir.png") == PIECES


def test_every_folds_lists_must_arrive(mirror):
    mirror.files["Annotations1024.tar"] = tar(dict(list(LABELS.items())[:-1]))
    assert fetched_on_retry(mirror, "lack .*fold10test.txt") == ("Annotations1024.tar",)


def test_nothing_lands_outside_the_data_sets_folders(mirror, tmp_path):
    strays = {"../../../stray.txt": b"", str(tmp_path / "absolute.txt"): b"", "link/via.txt": b""}
    mirror.files["Annotations1024.tar"] = tar(LABELS | strays, links=[("link", str(tmp_path))])
    read_and_check()
    folders = {path.parent for path in tmp_path.rglob("*.txt")}
    assert folders == {tmp_path / "cache/vedai/Annotations1024"}


def test_offline_says_what_else_to_do(monkeypatch):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        monkeypatch.setenv("RSJAX_VEDAI_URL", f"http://127.0.0.1:{not_listening.getsockname()[1]}")
        with pytest.raises(UserError, match="cannot be reached") as error:
            read_and_check()
    for advice in (vedai.URL, "--config.data.root=DIR", "--config configs/demo.py"):
        assert advice in str(error.value)


def test_a_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match="RSJAX_CACHE"):
        read_and_check()
