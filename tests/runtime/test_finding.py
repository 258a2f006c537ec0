"""Which Node, Pi and search tools are chosen, and what is said when there are none."""

import json
import subprocess
import sys

import pytest

from pi_bridge._runtime import find_runtime, find_search_tools
from pi_bridge._runtime.node import private_folder
from pi_bridge._runtime.snapshot import quick_start
from pi_bridge.errors import SetupError
from tests.support import ROOT

PACKAGE = "@earendil-works/pi-coding-agent"
PINNED = json.loads((ROOT / "node_bridge/package.json").read_text())["dependencies"][PACKAGE]


@pytest.fixture(autouse=True)
def bare_machine(monkeypatch, tmp_path):
    """An empty PATH and cache, and no downloads."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("PI_BRIDGE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PI_BRIDGE_OFFLINE", "1")
    for name in ("PI_BRIDGE_NODE", "PI_BRIDGE_PI", "HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"):
        monkeypatch.delenv(name, raising=False)


def program(path, script=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return path


def node(path, version="22.19.0"):
    return program(path, f'if [ "$1" = --version ]; then echo v{version}; else echo "{path}"; fi')


def pi(prefix, version=PINNED):
    folder = prefix / "lib/node_modules" / PACKAGE
    program(folder / "dist/bundle/cli.js")
    (folder / "package.json").write_text(json.dumps({"name": PACKAGE, "version": version}))
    return folder


def test_the_users_node_and_its_global_pi_are_used(tmp_path):
    expected = node(tmp_path / "bin/node"), "22.19.0", pi(tmp_path), PINNED
    runtime = find_runtime()
    assert (runtime.node, runtime.node_version, runtime.pi, runtime.pi_version) == expected
    assert runtime.home == tmp_path / "home"
    assert runtime.worker == ROOT / "node_bridge/main.js"


def test_a_global_pi_is_found_through_its_command(tmp_path):
    node(tmp_path / "bin/node")
    folder = pi(tmp_path / "npm-prefix")
    (tmp_path / "bin/pi").symlink_to(folder / "dist/bundle/cli.js")
    assert find_runtime().pi == folder


def test_the_node_behind_a_shim_is_used(tmp_path):
    real = node(tmp_path / "versions/24/bin/node", "24.1.0")
    program(tmp_path / "bin/node", f'exec "{real}" "$@"')
    pi(tmp_path / "versions/24")
    assert find_runtime().node == real


def test_the_variables_come_first(tmp_path, monkeypatch):
    node(tmp_path / "bin/node")
    pi(tmp_path)
    expected = node(tmp_path / "my own/node", "100.0.0"), pi(tmp_path / "my own", "1.9.0"), "1.9.0"
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PI_BRIDGE_NODE", "~/my own/node")
    monkeypatch.setenv("PI_BRIDGE_PI", f"{expected[1]}/")
    runtime = find_runtime()
    assert (runtime.node, runtime.pi, runtime.pi_version) == expected


@pytest.mark.parametrize("script", ["echo $0", "exit 1", "test $1 = -p && echo $0 || echo v22.9.0"])
def test_a_broken_or_old_node_on_path_is_passed_over(tmp_path, script):
    program(tmp_path / "bin/node", script)
    with pytest.raises(SetupError, match="Node is needed.*PI_BRIDGE_OFFLINE.*`pi-bridge setup`.*22.19"):
        find_runtime()


@pytest.mark.parametrize(("old", "new"), [("22.19.0", "22.21.0"), ("23.11.1", "24.0.0")])
def test_a_node_that_would_bypass_the_proxy_is_not_chosen(tmp_path, monkeypatch, old, new):
    on_path = node(tmp_path / "bin/node", old)
    pi(tmp_path)
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:9")
    with pytest.raises(SetupError, match="Node is needed"):
        find_runtime()
    monkeypatch.setenv("PI_BRIDGE_NODE", str(on_path))
    with pytest.raises(SetupError, match=f"Node {old}, which would bypass your proxy"):
        find_runtime()
    monkeypatch.setenv("PI_BRIDGE_NODE", str(node(tmp_path / "bin/newer", new)))
    assert find_runtime().node_version == new


def test_a_global_pi_of_another_version_is_passed_over(tmp_path):
    node(tmp_path / "bin/node")
    pi(tmp_path, "1.9.0")
    with pytest.raises(SetupError, match=f"npm install -g {PACKAGE}@{PINNED}"):
        find_runtime()


@pytest.mark.parametrize(
    ("script", "problem"),
    [(None, "is not a program"), ("echo Python 3", "does not answer"), ("echo v20.20.2", "is Node 20.20.2")],
)
def test_a_wrong_named_node_is_an_error(tmp_path, monkeypatch, script, problem):
    node(tmp_path / "bin/node")
    if script:
        program(tmp_path / "named", script)
    monkeypatch.setenv("PI_BRIDGE_NODE", str(tmp_path / "named"))
    with pytest.raises(SetupError, match=f"PI_BRIDGE_NODE=.*named {problem}.*unset PI_BRIDGE_NODE"):
        find_runtime()


@pytest.mark.parametrize(
    ("manifest", "problem"),
    [
        ("{", "has no package.json"),
        ("[]", "has no package.json"),
        ('{"name": "other", "version": "2.0.0"}', "has no package.json"),
        (json.dumps({"name": PACKAGE, "version": "0.80.0"}), "is Pi 0.80.0, which is too old"),
    ],
)
def test_a_wrong_named_pi_is_an_error(tmp_path, monkeypatch, manifest, problem):
    node(tmp_path / "bin/node")
    (tmp_path / "package.json").write_text(manifest)
    monkeypatch.setenv("PI_BRIDGE_PI", str(tmp_path))
    with pytest.raises(SetupError, match=f"{problem}.*unset PI_BRIDGE_PI"):
        find_runtime()


def test_an_upgraded_node_is_noticed(tmp_path):
    pi(tmp_path)
    for version in ("22.19.0", "24.0.0"):
        node(tmp_path / "bin/node", version)
        assert find_runtime().node_version == version


def test_a_later_start_spawns_nothing_and_imports_no_installer(tmp_path):
    node(tmp_path / "bin/node")
    pi(tmp_path)
    script = """
import sys
import trio  # it runs ldconfig
spawned = []
sys.addaudithook(lambda event, _: event == "subprocess.Popen" and spawned.append(event))
from pi_bridge._runtime import find_runtime
find_runtime()
print(len(spawned), {"rattler"} & set(sys.modules))
"""
    first, second = (subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2))
    assert (first, second) == ("2 set()\n", "0 set()\n")


def test_a_cache_that_cannot_be_written_matters_only_to_an_install(tmp_path, monkeypatch):
    (tmp_path / "home").write_text("a file, not a folder")
    monkeypatch.delenv("PI_BRIDGE_OFFLINE")
    with pytest.raises(SetupError, match="Set PI_BRIDGE_HOME to a writable folder"):
        find_runtime()
    node(tmp_path / "bin/node")
    pi(tmp_path)
    assert find_runtime().node_version == "22.19.0"


def test_a_failed_install_gives_the_installers_words_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.delenv("PI_BRIDGE_OFFLINE")
    node(tmp_path / "bin/node")
    program(tmp_path / "bin/npm", "echo npm error ENOTFOUND >&2; exit 1")
    with pytest.raises(SetupError, match="(?s)Could not install Pi.*`pi-bridge setup`.*ENOTFOUND"):
        find_runtime()
    assert not [path for path in (tmp_path / "home").glob("pi-*") if path.is_dir()]


def test_the_users_search_tools_are_used_under_debians_name_too(tmp_path):
    rg = program(tmp_path / "bin/rg")
    program(tmp_path / "bin/fd", "echo fd 8.6.0")
    with pytest.raises(SetupError, match="fd 8.7 or later"):
        find_search_tools()
    fd = program(tmp_path / "bin/fdfind", "echo fdfind 10.2.0")
    assert find_search_tools() == (rg, fd)


@pytest.mark.parametrize("folder", [".", "node_bridge", "tests/contract/aimock"])
def test_lock_files_name_no_registry_and_agree_on_pi(folder):
    packages = json.loads((ROOT / folder / "package-lock.json").read_text())["packages"]
    assert not [name for name, package in packages.items() if "resolved" in package]
    assert packages.get(f"node_modules/{PACKAGE}", {"version": PINNED})["version"] == PINNED


def test_a_private_node_that_makes_no_snapshot_starts_without_one(tmp_path):
    folder = private_folder(tmp_path / "home")
    program(folder / "bin/npm")
    node(folder / "bin/node", "24.1.0")
    pi(folder)
    runtime = find_runtime()
    assert runtime.node == folder / "bin/node"
    assert quick_start(runtime.home, runtime.node, runtime.compile_cache) == ([], runtime.compile_cache)
