"""Where namespaces are refused, the default sandbox confines files with Landlock."""

import http.server
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from pi_bridge import Environment, SetupError, Workspace
from pi_bridge.sandbox._restricted import Landlock, seatbelt
from tests.support import alive, has_bubblewrap, wait_until

pytestmark = pytest.mark.usefixtures("landlock")


def test_it_is_the_default_without_namespaces_and_says_once_what_it_lacks(tmp_path):
    (tmp_path / "answer").write_text("42")
    program = f"""
from pi_bridge import Confined, Environment, Workspace
for _ in range(2):
    with Environment(workspace=Workspace(), sandbox=Confined()) as env:
        print(env.exec("cat {tmp_path}/answer; echo work > file").output, "+work" in env.diff())
"""
    refusing = ["bwrap", "--unshare-user", "--disable-userns", "--dev-bind", "/", "/"] * has_bubblewrap()
    done = subprocess.run([*refusing, sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.count("Permission denied\n True") == 2, done.stderr
    assert done.stderr.count("confined with Landlock, which is weaker") == 1


def test_commands_reach_only_their_own_files(tmp_path, monkeypatch):
    home, project, data = (tmp_path / name for name in ("home", "project", "data"))
    for folder in (home, project, data):
        folder.mkdir()
        (folder / "file").write_text("text")
    (data / "answers").write_text("42")
    monkeypatch.setenv("HOME", str(home))
    sandbox = Landlock(read=[data], hide=[data / "answers", "absent"])
    options = {"workspace": Workspace(dir=project), "sandbox": sandbox}
    with Environment(**options) as env, Environment(**options) as neighbour:
        allowed = [
            "mkdir a b && mv file a && mv a/file b && echo more >> b/file",
            f"cat {data}/file",
            "echo > ~/notes && echo > $(mktemp) && echo > /dev/null && echo > /dev/stderr",
            "python3 -c 'import multiprocessing, pty; multiprocessing.Lock(); pty.openpty()'",
        ]
        refused = [
            *(f"cat {path}" for path in (home / "file", project / "file", data / "answers", "/etc/shadow")),
            *(f"echo > {folder}/file" for folder in (home, project, data)),
            f"rm {project}/file",
            f"cat {neighbour.cwd}/file",
            f"cat /proc/{os.getpid()}/environ",
            "ls ../..",
        ]
        assert [command for command in allowed + refused if env.exec(command).exit_code == 0] == allowed


def test_a_command_signals_its_environments_processes_and_no_others():
    options = {"workspace": Workspace(), "sandbox": Landlock()}
    with Environment(**options) as env, Environment(**options) as neighbour:
        own, other = (int(each.exec("sleep 600 & echo $!").output) for each in (env, neighbour))
        assert [process.pid for process in env.processes()] == [own]
        if tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 12):
            assert "not permitted" in env.exec(f"kill {other}").output
        assert env.exec(f"kill {own}").exit_code == 0
        wait_until(lambda: not alive(own))
        assert alive(other)
    assert not alive(other)


def test_a_command_runs_in_bash_and_can_open_its_output_again():
    with Environment(workspace=Workspace(), sandbox=Landlock()) as env:
        assert env.exec("basename $0 >/dev/stderr; echo out >/dev/stdout").output == "bash\nout\n"


def test_a_file_that_it_cannot_hide_is_refused():
    with pytest.raises(SetupError, match="Landlock cannot guard .*secret, because it lies in"):
        Environment(workspace=Workspace(files={"secret": "x"}), sandbox=Landlock(hide=["secret"]))


def test_programs_that_obey_a_proxy_reach_only_the_named_hosts(tmp_path):
    class Page(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        fetch = (
            f"no_proxy= NO_PROXY= python3 -c 'import urllib.request as r; r.urlopen(\"http://{address}\")'"
        )
        for network, exit_code in ((False, 1), ([address], 0)):
            with Environment(workspace=Workspace(), sandbox=Landlock(network=network)) as env:
                assert env.exec(fetch).exit_code == exit_code
        server.shutdown()


def test_seatbelt_gets_paths_as_parameters_and_the_deepest_rule_last():
    odd = Path('/work") (allow default')
    _, _, profile, *parameters, _ = seatbelt.arguments({odd / "secret": "hide", odd: "write"})
    assert parameters == [f"-DP0={odd}", f"-DP1={odd}/secret"]
    assert profile.splitlines()[-1] == '(deny file-read-data file-write* (subpath (param "P1")))'
    assert str(odd) not in profile
