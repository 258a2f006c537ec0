"""Which of this machine's files a command may read and write."""

import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from pi_bridge._runtime.store import find_home
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._backend import Context
from pi_bridge.sandbox._local.base import LocalSandbox
from pi_bridge.sandbox._local.paths import (
    agents_link,
    check_shown,
    repository_of_worktree,
    resolved,
    root_only_settings,
)
from pi_bridge.sandbox._local.visible import SYSTEM, Visible

Rule = Literal["read", "write", "pipes", "hide"]
Rules = dict[Path, Rule]
"""Each path is free of links. The deepest rule above a file decides, and with none it is out of reach.

Under "pipes", what is there can be read and written, and nothing can be made or removed.
"""

_MORE_OF_THE_SYSTEM = ("/proc", "/sys", "/etc/resolv.conf", "/System", "/Library", "/Applications/Xcode.app")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty", "ptmx", "pts", "shm")


def system_rules() -> Rules:
    """What any program needs."""
    devices = [Path("/dev", name) for name in _DEVICES]
    if sys.platform == "darwin":  # on Linux it is a link into /proc
        devices.append(Path("/dev/fd"))
    return _each((*SYSTEM, *_MORE_OF_THE_SYSTEM), "read") | _each(devices, "write")


def rules_of(context: Context, options: LocalSandbox, visible: Visible) -> Rules:
    """The rules of one environment. Of two for one path, the later holds."""
    writable = [resolved(path) for path in (context.cwd, *options.write)]
    for path in (context.cwd, *options.read, *options.write):
        check_shown(path, writable)
    skills = (path.parent if path.name == "SKILL.md" else path for path in context.skills)
    needed = [
        path
        for path in (*visible.toolchains, *visible.files, *skills)
        if not agents_link(path, writable) and not any(map(resolved(path).is_relative_to, writable))
    ]
    private: list[str | Path] = [tempfile.gettempdir(), find_home(), os.path.expanduser("~")]
    private += root_only_settings() if os.geteuid() == 0 else ()
    with_credentials = [path for path, clean in visible.settings.items() if path.read_bytes() != clean]

    rules = system_rules() | _each(needed, "read") | _each((*private, *with_credentials), "hide")
    rules |= _each((*options.read, context.folder / "ours"), "read")
    rules |= _each((*options.write, context.folder / "tmp", context.folder / "home"), "write")
    rules |= _each([context.folder / "ours" / "pipes"], "pipes")
    cwd_rule: Rule = "read" if writable[0] in map(resolved, options.read) else "write"
    rules[writable[0]] = cwd_rule
    repository = None if context.fresh else repository_of_worktree(writable[0])
    if repository:
        rules[repository] = cwd_rule
    for path in _hidden(context, options):
        if path == writable[0]:
            raise SetupError(
                f"sandbox: {path} is both the working folder and hidden. Work in another folder."
            )
        rules[path] = "hide"
    return rules


def _hidden(context: Context, options: LocalSandbox) -> Iterable[Path]:
    """What is hidden of an original is hidden of its copy."""
    for given in options.hide:
        path = resolved(context.cwd / given)
        yield path
        if context.original and resolved(context.original) in path.parents:
            yield resolved(context.cwd / path.relative_to(resolved(context.original)))


def _each(paths: Iterable[str | Path], rule: Rule) -> Rules:
    return {resolved(path): rule for path in paths if os.path.exists(path)}
