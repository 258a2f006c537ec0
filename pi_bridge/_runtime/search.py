"""Finds ripgrep and fd, which Pi's grep and find tools run."""

from pathlib import Path

from pi_bridge._runtime.conda import conda_folder, ensure_programs
from pi_bridge._runtime.store import find_home, which

_ADVICE = "run `apt install ripgrep fd-find` or `brew install ripgrep fd`"


def present_search_tools(home: Path) -> tuple[Path | None, Path | None]:
    """ripgrep and fd as far as they are here: the user's own, else private copies."""
    private = conda_folder(home, "search") / "bin"
    rg = which("rg") or which(str(private / "rg"))
    fd = which("fd") or which("fdfind") or which(str(private / "fd"))  # fdfind is Debian's name
    return rg, fd


def find_search_tools() -> tuple[Path, Path]:
    """Find or install ripgrep and fd. Raises SetupError where that is impossible."""
    home = find_home()
    rg, fd = present_search_tools(home)
    folder = conda_folder(home, "search")
    if rg is None or fd is None:
        what = "ripgrep with fd (for the grep and find tools)"
        ensure_programs(folder, ["rg", "fd"], ["ripgrep", "fd-find"], what, _ADVICE)
    return rg or folder / "bin" / "rg", fd or folder / "bin" / "fd"
