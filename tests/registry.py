"""A registry for pulls, as the OCI distribution specification describes it. It serves a folder.

`python registry.py FOLDER` is the server, and `Registry(FOLDER)` fills the folder.
"""

import hashlib
import io
import json
import os
import platform
import sys
import tarfile
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PORT = 5000
OCI = "application/vnd.oci.image"
NATIVE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


class Registry:
    def __init__(self, folder, base=None):
        """`base` is the archive of the files that every image starts with."""
        self.folder, self._base = Path(folder), base

    def add(self, name, layer_bytes=1, architecture=NATIVE):
        """Publish an image that has a file /data of this size. Returns the name to pull."""
        with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as archive:
            entry = tarfile.TarInfo("data")
            entry.size = layer_bytes
            archive.addfile(entry, io.BytesIO(os.urandom(layer_bytes)))
        layers = [self._store(each, "layer.v1.tar") for each in (self._base.read_bytes(), layer.getvalue())]
        system = {"os": "linux", "architecture": architecture}
        files = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
        config = self._store(
            {**system, "config": {"Labels": {"name": name}}, "rootfs": files}, "config.v1+json"
        )
        manifest = self._store_manifest("manifest", config=config, layers=layers)
        index = self._store_manifest("index", manifests=[{**manifest, "platform": system}])
        (self.folder / f"{name}.tag").write_text(index["digest"])
        return f"127.0.0.1:{PORT}/{name}"

    def limit(self, name, limited=True):
        """Answer 429 for this image, as Docker Hub does past its rate limit."""
        path = self.folder / f"{name}.limited"
        path.touch() if limited else path.unlink()

    def throttle(self, name, allowed_bytes):
        """Send its large layer only so far, and then at a trickle until the client gives up, once."""
        (draft := self.folder / "draft").write_text(str(allowed_bytes))
        draft.replace(self.folder / f"{name}.throttled")

    def is_throttled(self, name):
        return (self.folder / f"{name}.throttled").exists()

    def _store_manifest(self, kind, **fields):
        return self._store(
            {"schemaVersion": 2, "mediaType": f"{OCI}.{kind}.v1+json", **fields}, f"{kind}.v1+json"
        )

    def _store(self, content, kind):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        (self.folder / digest).write_bytes(data)
        return {"mediaType": f"{OCI}.{kind}", "digest": digest, "size": len(data)}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/v2/":
            return self.reply(200, b"{}")
        folder = Path(sys.argv[1])
        *_, name, kind, reference = self.path.split("/")
        if (folder / f"{name}.limited").exists():
            return self.refuse(429, "TOOMANYREQUESTS", "You have reached your pull rate limit.")
        try:
            digest = reference if ":" in reference else (folder / f"{name}.tag").read_text()
            data = (folder / digest).read_bytes()
        except FileNotFoundError:
            return self.refuse(404, "MANIFEST_UNKNOWN", "manifest unknown")
        media = json.loads(data)["mediaType"] if kind == "manifests" else "application/octet-stream"
        throttled = folder / f"{name}.throttled"
        if self.command == "GET" and throttled.exists() and len(data) > int(throttled.read_text()):
            return self.trickle(data, throttled)
        self.reply(200, data, {"Content-Type": media, "Docker-Content-Digest": digest})

    do_HEAD = do_GET

    def trickle(self, data, throttled):
        self.reply(200, b"", {"Content-Length": len(data)})
        sent = 0
        with suppress(OSError):
            while sent < len(data):
                sent += self.wfile.write(data[sent : max(sent + 1, int(throttled.read_text()))])
                time.sleep(0.05)
        throttled.unlink()

    def refuse(self, status, code, message):
        self.reply(status, json.dumps({"errors": [{"code": code, "message": message}]}).encode())

    def reply(self, status, body, headers=()):
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            **dict(headers),
        }.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)


if __name__ == "__main__":
    # Its network namespace has no other way in than from the tests' containers.
    ThreadingHTTPServer(("0.0.0.0", PORT), Handler).serve_forever()
