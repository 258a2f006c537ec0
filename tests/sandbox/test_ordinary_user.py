"""The kernel sandboxes root and other users by different routes, so root runs the tests again as nobody."""

import os
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from pi_bridge._runtime import find_runtime, find_search_tools
from tests.support import ROOT, needs

NOBODY = 65534


def within_reach(paths):
    """bwrap options that show these paths, and nothing else, of folders that are closed to other users."""
    closed = {
        path: next(
            (above for above in reversed(path.parents) if not above.stat().st_mode & stat.S_IXOTH), None
        )
        for path in sorted(paths)
    }
    options = [word for folder in set(closed.values()) - {None} for word in ("--tmpfs", folder)]
    for path in filter(closed.get, closed):
        options += [word for above in reversed(path.parents) for word in ("--dir", above)]
        options += ["--ro-bind", path, path]
    return options


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.timeout(600)
def test_as_nobody():
    names = ("test_bubblewrap.py", "test_kinds.py", "test_checkpoints.py", "test_spares.py")
    files = [Path(__file__).with_name(name) for name in names]
    locked = "tests/sandbox/test_environment.py::test_locked_folders_behind_a_prefix_are_removed"
    run_as_nobody(["-k", "not Remote and (test_kinds or locked or not prefix)", *files, locked])


def in_bubblewrap(paths):
    return [needs("bwrap"), "--die-with-parent", "--dev-bind", "/", "/", *within_reach(paths)]


def run_as_nobody(arguments, showing=in_bubblewrap):
    """Run pytest as an ordinary user. Every test must pass, and none may skip."""
    runtime = find_runtime()
    programs = [runtime.node, *find_search_tools()]
    folders = [
        ROOT,
        sys.prefix,
        sys.base_prefix,
        runtime.home,
        *(p.resolve().parent.parent for p in programs),
    ]
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        env = {
            **os.environ,
            "HOME": home,
            "TMPDIR": home,
            "USER": "nobody",
            "LOGNAME": "nobody",
            "PI_BRIDGE_NODE": str(runtime.node),
            "PI_BRIDGE_PI": str(runtime.pi),
        }
        command = [
            *showing({Path(folder).resolve() for folder in folders}),
            *[
                needs("setpriv"),
                f"--reuid={NOBODY}",
                f"--regid={NOBODY}",
                "--clear-groups",
                "--inh-caps=-all",
            ],
            *[sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        ]
        done = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
