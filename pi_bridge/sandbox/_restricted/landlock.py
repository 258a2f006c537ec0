"""Starts a program under Landlock, through its three system calls.

Landlock binds a thread and all that it starts. So a thread of its own restricts itself, starts the program
and ends, and no helper program is needed.
"""

import ctypes
import os
import stat
import struct
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_bridge.errors import SetupError
from pi_bridge.sandbox._restricted.rules import Rules

# The names and numbers of <linux/landlock.h>, which are the same on every processor.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_SCOPE_ABSTRACT_SOCKETS, _SCOPE_SIGNALS = 1, 2
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITIES_VERSION = 0x20080522

_FIRST_WITH_RENAMES, _FIRST_WITH_TRUNCATE, _FIRST_WITH_SCOPES = 2, 3, 6
_ALL = (_TRUNCATE << 1) - 1
_OF_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS = {"read": _EXECUTE | _READ_FILE | _READ_DIR, "write": _ALL, "pipes": _OF_FILES}

_libc = ctypes.CDLL(None, use_errno=True)


def popen(rules: Rules, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Like `subprocess.Popen`, for a program that these rules bind."""
    ruleset = _make_ruleset(rules)

    def restrict_and_start() -> subprocess.Popen[bytes]:
        _call(_libc.prctl, _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        # Root would otherwise keep its powers over the network, the clock and other users' processes.
        _call(_libc.capset, struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
        _call(_libc.syscall, _RESTRICT_SELF, ruleset, 0)
        return subprocess.Popen(command, **options)

    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(restrict_and_start).result()
    finally:
        os.close(ruleset)


def _make_ruleset(rules: Rules) -> int:
    version = _version()
    handled = _ALL if version >= _FIRST_WITH_TRUNCATE else _ALL & ~_TRUNCATE
    scopes = _SCOPE_ABSTRACT_SOCKETS | _SCOPE_SIGNALS if version >= _FIRST_WITH_SCOPES else 0
    grants = list(_grants(rules))
    attributes = struct.pack("QQQ", handled, 0, scopes)
    ruleset = _call(_libc.syscall, _CREATE_RULESET, attributes, len(attributes), 0)
    try:
        for path, rights in grants:
            _grant(ruleset, path, rights & handled)
    except BaseException:
        os.close(ruleset)
        raise
    return ruleset


def _version() -> int:
    if sys.platform != "linux":
        raise SetupError("sandbox: it needs Linux.")
    try:
        version = _call(_libc.syscall, _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError as error:
        raise SetupError(f"sandbox: this kernel does not offer it ({error.strerror}).") from None
    if version < _FIRST_WITH_RENAMES:
        raise SetupError("sandbox: it needs Linux 5.19 or later.")
    return version


def _grants(rules: Rules) -> Iterator[tuple[Path, int]]:
    """Yield each path with the rights that it gets.

    Landlock only ever adds rights, so a folder that holds something hidden is granted entry by entry.
    """
    for path, rule in rules.items():
        above = next((folder for folder in path.parents if folder in rules), None)
        if above and rules[above] == "write" and rule != "write" and path.exists():
            raise SetupError(
                f"sandbox: Landlock cannot guard {path}, because it lies in {above}, which is writable. "
                "Leave it out of a workspace with `exclude`, or allow user namespaces."
            )
    hidden = {path for path, rule in rules.items() if rule == "hide" and os.path.lexists(path)}
    holders = {folder for path in hidden for folder in path.parents}
    waiting = [(path, _RIGHTS[rule]) for path, rule in rules.items() if rule != "hide"]
    while waiting:
        path, rights = waiting.pop()
        if path not in holders:
            yield path, rights
            continue
        yield path, _READ_DIR
        with suppress(OSError):  # the entries of a folder that cannot be listed get no rights
            waiting += [(entry, rights) for entry in path.iterdir() if entry not in rules]


def _grant(ruleset: int, path: Path, rights: int) -> None:
    try:
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:  # what this process cannot reach, its children cannot either
        return
    try:
        mode = os.fstat(descriptor).st_mode
        rights &= _ALL if stat.S_ISDIR(mode) else _OF_FILES
        if rights and not stat.S_ISLNK(mode):
            _call(_libc.syscall, _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, descriptor), 0)
    finally:
        os.close(descriptor)


def _call(function: Callable[..., int], *arguments: int | bytes) -> int:
    result = function(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
