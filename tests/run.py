"""Run the tests with nothing installed but Python: `python3 tests/run.py [PYTEST ARGUMENTS]`.

The first run makes .venv; the tests then install Node and Pi as the library does for any user.
`--setup-only` stops once .venv is ready.
"""

import os
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
PYTHON = VENV / "bin" / "python"


def set_up():
    wanted = (ROOT / "pyproject.toml").read_bytes()
    installed = VENV / "installed-pyproject.toml"
    if PYTHON.exists() and installed.exists() and installed.read_bytes() == wanted:
        return
    print(f"Installing pi-bridge and its test tools in {VENV}", flush=True)
    own_pip = find_spec("ensurepip") is not None  # Debian ships it apart from Python and pip
    venv.create(VENV, symlinks=True, with_pip=own_pip)
    pip = [PYTHON, "-m", "pip"] if own_pip else [sys.executable, "-m", "pip", "--python", PYTHON]
    if subprocess.call([*pip, "install", "--quiet", "--editable", ".[test]"], cwd=ROOT):
        sys.exit("pip could not install the test tools: see its message above.")
    installed.write_bytes(wanted)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"pi-bridge needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    set_up()
    if sys.argv[1:] != ["--setup-only"]:
        os.chdir(ROOT)
        os.environ["PATH"] = os.pathsep.join([str(PYTHON.parent), *os.get_exec_path()])
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each program that a test starts compiles it all
        processes = str(min(2 * (os.cpu_count() or 1), 8))  # tests spend much of their time waiting
        os.execv(PYTHON, [PYTHON, "-m", "pytest", "-n", processes, "--dist", "worksteal", *sys.argv[1:]])
