"""Files that a compose file mounts from its own folder. They are copied, so the originals never change."""

import io
import posixpath
import tarfile
import tempfile
from pathlib import Path

import attrs

from pi_bridge._workspace.files import MAX_COPY_BYTES, MAX_ENTRIES
from pi_bridge._workspace.git import check_cancelled
from pi_bridge.sandbox._container.engine import Engine, EngineError

_SECONDS = 3600


@attrs.frozen(repr=False)
class MountCopy:
    source: Path | bytes
    """A path that does not exist stands for an empty folder, as it does for Docker."""
    container: str
    mount: str
    """The volume, or else `/`, in which the target lies. Podman finds a volume only if it is named."""
    target: str

    def make(self, engine: Engine) -> None:
        """Copy it into its container, which has not started yet. This blocks, and raises `EngineError`."""
        mount = self.mount if engine.is_podman else "/"  # Docker would leave the mode of the volume's top
        with tempfile.TemporaryFile() as file:
            try:
                with tarfile.open(fileobj=file, mode="w") as archive:
                    self._pack(archive, posixpath.relpath(self.target, mount))
            except OSError as error:
                raise EngineError(f"What it mounts cannot be copied: {error}") from None
            file.seek(0)
            engine("cp", "-", f"{self.container}:{mount}", input=file, timeout=_SECONDS)

    def _pack(self, archive: tarfile.TarFile, name: str) -> None:
        def checked(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
            check_cancelled()
            if len(archive.getmembers()) > MAX_ENTRIES or archive.offset + entry.size > MAX_COPY_BYTES:
                raise OSError(f"{self.source!s} has over {MAX_ENTRIES:,} files or {MAX_COPY_BYTES >> 30} GiB")
            return None if entry.isdev() else entry

        entry = tarfile.TarInfo(name)
        if isinstance(self.source, bytes):
            entry.size, entry.mode = len(self.source), 0o444
            archive.addfile(entry, io.BytesIO(self.source))
        elif self.source.exists():
            archive.add(self.source.resolve(), name, filter=checked)
        else:
            entry.type, entry.mode = tarfile.DIRTYPE, 0o777
            archive.addfile(entry)
