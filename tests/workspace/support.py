import os
import re
import subprocess
import tempfile
from pathlib import Path

from pi_bridge import WorkspaceError
from pi_bridge._workspace.folder import TrackedFolder
from pi_bridge._workspace.remote import FolderShell


def patch_paths(patch):
    return list(dict.fromkeys(re.findall(r"^diff --git a/(\S+)", patch, re.MULTILINE)))


def contents(root):
    """What a diff can tell of a folder."""
    return {
        str(path.relative_to(root)): os.readlink(path)
        if path.is_symlink()
        else (path.read_bytes(), path.stat().st_mode & 0o100)
        for path in root.rglob("*")
        if (path.is_symlink() or path.is_file()) and ".git" not in path.relative_to(root).parts
    }


def shell_in(path, program=("/bin/sh",)):
    def run(script, stdin, stdout, seconds):
        # Debian's static busybox prefers its own find, tar and ls to those on PATH.
        done = subprocess.run(
            [*program, "-c", script], stdin=stdin or subprocess.DEVNULL, capture_output=True
        )
        if done.returncode:
            raise WorkspaceError(done.stderr.decode())
        stdout.write(done.stdout)

    return FolderShell(run, str(path))


class Local(TrackedFolder):
    """A folder on this machine, with its baseline under `parent`."""

    def __init__(self, path, parent, copy=None):
        self.path, self.store = path, Path(tempfile.mkdtemp(dir=parent), "baseline")
        self.remove = copy.remove if copy else None
        super().__init__(shell_in(path), path, self.store, copy)
