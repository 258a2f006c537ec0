"""Rootless Podman takes other routes than root's, so root runs some of the tests again as nobody."""

import os
import shlex
import shutil
from functools import partial
from pathlib import Path

import pytest

from tests.engines import HOME, podman_variables
from tests.sandbox.test_ordinary_user import NOBODY, run_as_nobody, within_reach
from tests.support import lacks, needs


def in_namespace(stage, paths):
    """A prefix that shows these paths to other users, and ends Podman's helpers with the command.

    Bubblewrap would not do: it disables setuid programs, and rootless Podman needs newuidmap.
    """
    steps, covered = [], []
    options = iter(within_reach(paths))
    for option in options:
        path = next(options)
        if option == "--tmpfs":
            covered.append(["mount", "--rbind", f"{stage}{path}", path])
        elif option == "--ro-bind":
            inside = f"{stage}{next(options)}"
            steps += [["mkdir", "-p", inside], ["mount", "--bind", "--read-only", path, inside]]
    commands = [["mount", "-t", "tmpfs", "stage", stage], *steps, *covered]
    script = "\n".join(["set -e", *(shlex.join(map(str, command)) for command in commands), '"$@"; exit'])
    return [needs("unshare"), "--pid", "--kill-child", "--mount-proc", "sh", "-c", script, "sh"]


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.timeout(600)
def test_as_nobody(tmp_path):
    podman_variables()  # only root can make the images' archives
    if "nobody:" not in Path("/etc/subuid").read_text():
        lacks("nobody has no range of ids in /etc/subuid, which .ci/run adds")
    chosen = (
        "(TestContainer or works_on_a_copy or users_uploads or kill_removes or built_once) and not docker"
    )
    # What the last run noted there names processes of another namespace.
    shutil.rmtree(HOME.with_name(f"pi-bridge-tests-{NOBODY}") / "run", ignore_errors=True)
    run_as_nobody([Path(__file__).parent, "--tb=short", "-k", chosen], partial(in_namespace, tmp_path))
