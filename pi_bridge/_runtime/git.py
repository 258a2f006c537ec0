"""Finds git, which makes and applies every diff."""

from pathlib import Path

from pi_bridge._runtime.conda import conda_folder, ensure_programs
from pi_bridge._runtime.store import find_home, which
from pi_bridge._runtime.versions import ask, at_least

_OLDEST = "2.32"  # the first whose `apply` takes --cached together with --3way
_ADVICE = f"put git {_OLDEST} or later on PATH, as `apt install git` or `brew install git` does"


def find_git() -> Path:
    """Find git, and install a private copy if there is none that is new enough. Blocks.

    Returns:
        The `git` program.

    Raises:
        SetupError: It is missing and cannot be installed.
    """
    home = find_home()
    own = which("git")
    if own and at_least(ask(home, own, "--version"), _OLDEST):
        return own
    folder = conda_folder(home, "git")
    ensure_programs(folder, ["git"], [f"git >={_OLDEST}"], "git (for diffs)", _ADVICE)
    return folder / "bin" / "git"
