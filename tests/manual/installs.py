"""`pi-bridge demo` after each way of installing the last commit, on an empty cache: `just installs`."""

import os
import subprocess
import venv

import pytest

from tests.support import ROOT


@pytest.mark.timeout(900)
@pytest.mark.parametrize("way", ["wheel", "git", "editable"])
def test_the_demo_runs(way, tmp_path):
    source, programs, home, work = (tmp_path / name for name in ("source", "venv/bin", "cache", "work"))
    work.mkdir()
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PI_BRIDGE", "PYTHON"))}
    env |= {"PATH": os.pathsep.join([str(programs), os.defpath]), "PI_BRIDGE_HOME": str(home)}

    def run(*command):
        subprocess.run(command, cwd=work, env=env, stdin=subprocess.DEVNULL, check=True)

    run("git", "clone", "--quiet", ROOT, source)
    venv.create(programs.parent, symlinks=True, with_pip=True)
    if way == "wheel":
        run("pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, source)
    targets = {
        "wheel": [*tmp_path.glob("*.whl")],
        "git": [f"git+{source.as_uri()}"],
        "editable": ["-e", source],
    }
    run("pip", "install", "--quiet", *targets[way])
    if way != "editable":
        source.rename(tmp_path / "out of reach")

    run("pi-bridge", "demo")  # its status says whether the bugs were fixed

    assert any(home.iterdir())
