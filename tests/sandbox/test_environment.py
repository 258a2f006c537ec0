"""Commands and files in environments, beyond what the suite for all kinds covers."""

import asyncio
import contextlib
import os
import signal

import psutil
import pytest
import trio

import pi_bridge
from pi_bridge import (
    Bubblewrap,
    CommandPrefix,
    Environment,
    ExecError,
    ExecResult,
    Host,
    SetupError,
    Workspace,
    WorkspaceError,
    aio,
)
from tests.sandbox.helpers import running, sleeper
from tests.support import alive, wait_until

FILES = {"a.txt": "old\n", "src/b.txt": "b\n", ".gitignore": "*.log\n"}


def test_wrong_users_and_paths_are_refused():
    with Environment(workspace=Workspace(), sandbox=Host()) as env:
        with pytest.raises(ValueError, match="user needs"):
            env.exec("true", user="root")
        with pytest.raises(ValueError, match="leaves the workspace"):
            env.upload({"../out": ""})


def test_no_download_follows_a_link_to_the_hosts_files(kind, tmp_path):
    (tmp_path / "secret").write_text("secret")
    with Environment(workspace=Workspace(), sandbox=kind) as env:
        env.exec(f"ln -s {tmp_path} tests; ln -s {tmp_path}/secret report")
        for path in ("report", "tests/secret"):
            with pytest.raises((FileNotFoundError, WorkspaceError)):
                env.download(path)


def test_neighbours_have_temp_folders_of_their_own_and_leave_nothing(kind, temp):
    options = {"workspace": Workspace(files=FILES), "sandbox": kind, "env": {"TMPDIR": str(temp)}}
    with Environment(**options) as env, Environment(**options) as neighbour:
        neighbour.exec("echo mine >$TMPDIR/note")
        assert env.exec('rm -rf "${TMPDIR:?}"/*; cat a.txt').output == "old\n"
        assert neighbour.exec("cat a.txt $TMPDIR/note").output == "old\nmine\n"
    assert not os.listdir(temp)


def test_a_fixed_folder_behind_a_prefix_gets_the_workspace_and_has_a_diff(container):
    (folder := container.root / "app").mkdir()
    (folder / "own.txt").write_text("of the image\n")
    sandbox = CommandPrefix(container.prefix, cwd="/app")
    for workspace in (None, Workspace(files={"given.txt": "given\n"})):
        with Environment(workspace=workspace, sandbox=sandbox) as env:
            assert (str(env.cwd), env.host_folder) == ("/app", None)
            env.exec("echo more >>own.txt")
            assert env.diff().count("diff --git") == 1
    assert (folder / "given.txt").read_text() == "given\n"
    assert not list(container.root.glob("tmp/pi-bridge-*"))


def test_locked_folders_behind_a_prefix_are_removed(container):
    with Environment(workspace=Workspace(), sandbox=CommandPrefix(container.prefix)) as env:
        assert env.exec("mkdir -p a/b/c $TMPDIR/a/b && chmod 0 a/b a && chmod 500 $TMPDIR/a").exit_code == 0
    assert not list(container.root.glob("tmp/pi-bridge-*"))


def test_a_workspace_that_is_kept_comes_back_from_behind_a_prefix(container, temp):
    workspace = Workspace(files=FILES, keep=True)
    with Environment(workspace=workspace, sandbox=CommandPrefix(container.prefix)) as env:
        env.exec("echo new >a.txt")
    assert [path.read_text() for path in temp.rglob("a.txt")] == ["new\n"]


def counting_prefix(folder, refusals=0):
    """Notes the id of each connection. It refuses the first as a busy sshd does, and all once stopped."""
    script = f"""echo $$ >>{folder}/connections
        [ -e {folder}/stopped ] && {{ echo 'container is not running' >&2; exit 1; }}
        [ $(wc -l <{folder}/connections) -le {refusals} ] && {{ echo 'Connection reset' >&2; exit 255; }}
        exec "$@" """
    return CommandPrefix(["sh", "-c", script, "sh"]), lambda: (folder / "connections").read_text().split()


def test_few_connections_are_made_and_a_refused_one_is_tried_again(tmp_path, work):
    sandbox, connections = counting_prefix(tmp_path, refusals=2)
    with Environment(cwd=work, sandbox=sandbox) as env:
        for number in range(30):
            env.upload({"n": str(number)})
            assert env.exec("cat n").output == str(number)
    assert len(connections()) <= 2 + 4  # a loaded machine may free a shell too late for the next call


def test_a_broken_way_in_is_an_exception_and_may_be_mended(tmp_path, work):
    sandbox, connections = counting_prefix(tmp_path)
    with Environment(cwd=work, sandbox=sandbox) as env:
        (tmp_path / "stopped").touch()
        for shell in [psutil.Process(int(pid)) for pid in connections()]:
            shell.send_signal(signal.SIGKILL)
            wait_until(lambda shell=shell: shell.status() == psutil.STATUS_ZOMBIE)
        with pytest.raises(ExecError, match="container is not running") as caught:
            env.exec("true")
        assert not caught.value.missing_folder
        (tmp_path / "stopped").unlink()
        assert env.exec("echo back").output == "back\n"


def test_a_lost_connection_that_ended_the_processes_is_never_passed_over(tmp_path, work):
    relay = f'cat <&0 > >(exec "$@") & echo $! >>{tmp_path}/relays; wait'
    with Environment(cwd=work, sandbox=CommandPrefix(["bash", "-c", relay, "bash"])) as env:
        env.exec(f"{(service := sleeper())} >/dev/null 2>&1 &")
        wait_until(lambda: running(service))
        relays = [psutil.Process(int(pid)) for pid in (tmp_path / "relays").read_text().split()]
        shells = [process for relay in relays for process in relay.parent().children(recursive=True)]
        for relay in relays:
            relay.kill()
        wait_until(lambda: not running(service) and not any(alive(shell.pid) for shell in shells))
        for _ in range(2):
            with pytest.raises(ExecError, match="connection to the sandbox was lost"):
                env.exec("true")


def test_the_root_is_never_compared():
    with Environment(cwd="/") as env, pytest.raises(WorkspaceError, match="whole file system"):
        env.diff()


@pytest.mark.parametrize("setsid", [True, False])
def test_a_plain_posix_shell_is_enough(setsid, tmp_path, work):
    for name in ("cat", "head", "sleep", "sh", *["setsid"] * setsid):
        (tmp_path / name).symlink_to(f"/bin/{name}")
    sandbox = CommandPrefix(["env", "-i", f"PATH={tmp_path}", "sh", "-c", "exec sh", "sh"])
    earlier, command = sleeper(), sleeper()
    with Environment(cwd=work, sandbox=sandbox) as env:
        env.upload({"é": bytes(range(256))})
        assert env.download("é") == bytes(range(256)) and "GIT binary patch" in env.diff()
        assert env.exec(f'{earlier} & echo "$BASH_VERSION"; exit 4') == ExecResult(4, "\n")
        assert env.exec(f"({command}; :); :", timeout=1).timed_out
        wait_until(lambda: not running(command))
        assert running(earlier) and env.has_processes()
    assert not running(earlier)


def test_the_advice_names_ubuntus_setting(monkeypatch, tmp_path, work):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: loopback: Failed RTM_NEWADDR' >&2\nexit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    with pytest.raises(SetupError, match="kernel.apparmor_restrict_unprivileged_userns"):
        Environment(cwd=work, sandbox=Bubblewrap())


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_cancelling_an_awaited_command_kills_it(library, temp):
    command = sleeper()

    async def main():
        opener = pi_bridge.open_environment if library == "trio" else aio.open_environment
        async with opener(workspace=Workspace(files=FILES)) as env:
            with pytest.raises((trio.TooSlowError, TimeoutError)):
                if library == "trio":
                    with trio.fail_after(0.5):
                        await env.exec(f"echo new >a.txt; {command}")
                else:
                    await asyncio.wait_for(env.exec(f"echo new >a.txt; {command}"), 0.5)
            assert not running(command)
            await env.upload({"b": "b"})
            return await env.download("b")

    assert (trio.run(main) if library == "trio" else asyncio.run(main())) == b"b"
    assert not os.listdir(temp)


def test_host_environments_share_one_process_and_hold_no_descriptors(temp):
    process = psutil.Process()
    with Environment(workspace=Workspace(), sandbox=Host()), contextlib.ExitStack() as stack:
        before = len(process.children()), process.num_fds()
        for _ in range(100):
            stack.enter_context(Environment(workspace=Workspace(files=FILES), sandbox=Host()))
        assert len(process.children()) <= before[0] and process.num_fds() <= before[1] + 2
    assert not os.listdir(temp)
