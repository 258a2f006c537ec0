"""What it takes, beside a diff, to turn the work in a folder into commits once the folder is gone."""

import hashlib
import os
import re
import zlib
from collections.abc import Mapping

import msgspec

from pi_bridge._workspace.files import is_inside
from pi_bridge._workspace.git import records
from pi_bridge._workspace.objects import Blob
from pi_bridge._workspace.remote import FolderShell
from pi_bridge.errors import WorkspaceError

MAX_PACK_BYTES = 256 * 2**20
_SECONDS = 120
_HASH = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
# Only where an agent could commit is there a git to ask. These commands run nothing that it configured.
_GIT = """export GIT_ALLOW_PROTOCOL= GIT_CONFIG_NOSYSTEM=1 GIT_NO_REPLACE_OBJECTS=1
g() { git --git-dir=.git -c core.fsmonitor= "$@" 2>/dev/null; }
head=$(g rev-parse --verify 'HEAD^{commit}') || head=
"""


class Commits(msgspec.Struct, frozen=True):
    """The agent's own, from the base up to `head`."""

    head: str
    pack: bytes


class GitHistory(msgspec.Struct, frozen=True):
    base: str
    start: list[tuple[bytes, int, bytes]]
    """The path, mode and compressed content that each file of the work began with. No file has mode 0."""
    commits: Commits | None = None

    @classmethod
    def of(cls, base: str, start: Mapping[str, Blob | None], commits: Commits | None) -> "GitHistory":
        files = [
            (os.fsencode(path), blob.mode, zlib.compress(blob.content, 1))
            if blob
            else (os.fsencode(path), 0, b"")
            for path, blob in start.items()
        ]
        return cls(base, files, commits)

    def files(self) -> dict[str, Blob | None]:
        return {
            os.fsdecode(path): Blob(mode, zlib.decompress(content)) if mode else None
            for path, mode, content in self.start
        }


def repository_at(shell: FolderShell) -> tuple[str | None, list[str]]:
    """The commit that is checked out in a folder, and the files that are tracked there."""
    head, *tracked = records(
        shell.output(f"{_GIT}printf '%s\\0' \"$head\"; g ls-files -z || :", _SECONDS)
    ) or [""]
    return head if _HASH.fullmatch(head) else None, tracked


def commits_since(shell: FolderShell, base: str) -> tuple[Commits | None, list[str]]:
    """The commits that a folder's repository has on top of `base`, and the paths that they change."""
    script = f"""{_GIT}[ "$head" != {base} ] && g merge-base --is-ancestor {base} "$head" || exit 0
printf '%s\\0' "$head"
g rev-list "{base}..$head" | g diff-tree --stdin -m -r -z --name-only --no-commit-id || exit
printf '\\0'
printf '%s\\n' "$head" ^{base} | g pack-objects --revs --stdout -q | head -c {MAX_PACK_BYTES}"""
    names, _, pack = shell.output(script, _SECONDS).partition(b"\0\0")
    if not pack:
        return None, []
    head, *paths = records(names + b"\0")
    if len(pack) >= MAX_PACK_BYTES:
        raise WorkspaceError(f"They are larger than {MAX_PACK_BYTES >> 20} MiB.")
    # The answer comes from where the agent was, and a pack ends with its own checksum.
    digest = hashlib.new("sha1" if len(base) == 40 else "sha256", pack[: -len(base) // 2]).digest()
    if not (pack.endswith(digest) and _HASH.fullmatch(head) and all(map(is_inside, paths))):
        raise WorkspaceError("Its repository is damaged.")
    return Commits(head, pack), paths
