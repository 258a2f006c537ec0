"""Helpers that tests share."""

import functools
import os
import shutil
import subprocess
import time
import uuid
from pathlib import Path

import psutil
import pytest

from pi_bridge.testing import Call

FORMATS = ("completion", "response", "anthropic")
ROOT = Path(__file__).resolve().parent.parent
WHICH_WORKER = Call("read", {"path": "/proc/self/stat"})
"""On the host the file tools act in the worker itself, so the result starts with its id."""
PROBES = {
    "bwrap": ("--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"),
    "unshare": ("--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "true"),
}
"""Arguments that fail where the kernel refuses the program its namespaces."""


def wait_until(condition, timeout=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while True:
        asked = time.monotonic()
        if value := condition():
            return value
        now = time.monotonic()
        assert now < deadline, f"{condition} was still false after {timeout} s"
        time.sleep(min(0.01 + 3 * (now - asked), 0.25))  # a costly condition must not take a whole core


def alive(pid):
    """Whether a process runs. A zombie is dead."""
    try:
        return psutil.Process(pid).status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD)
    except psutil.NoSuchProcess:
        return False


class Sleepers:
    """A command whose processes can be found from outside a sandbox, where their ids are others."""

    def __init__(self):
        self.command = f"sleep 600.{uuid.uuid4().int % 10**12}"

    def running(self):
        return sum(each.info["cmdline"] == self.command.split() for each in psutil.process_iter(["cmdline"]))


def lacks(reason):
    """Skip the test, because this machine cannot run it. In CI that is a failure."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{reason}, and CI skips nothing")
    pytest.skip(reason)


def needs(program):
    """The path of a program that works here. Call it in a test or fixture: otherwise that `lacks` it."""
    if not (path := shutil.which(program)):
        lacks(f"{program} is not on PATH")
    if program in PROBES and (refusal := refusal_of(path, *PROBES[program])):
        lacks(f"{program} cannot make namespaces here: {refusal}")
    return path


def has_bubblewrap():
    """Whether the default sandbox is Bubblewrap here. Otherwise it is a weaker kind."""
    return bool(path := shutil.which("bwrap")) and not refusal_of(path, *PROBES["bwrap"])


@functools.cache
def refusal_of(*command):
    """Why a command fails, or "" if it succeeds."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    return "" if done.returncode == 0 else done.stderr.strip() or f"status {done.returncode}"
