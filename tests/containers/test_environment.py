"""What an environment in a container can do, on both engines."""

import json
import os
import shutil
import time
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import pytest

from pi_bridge import Container, Environment, ExecError, Task, Workspace, WorkspaceError
from pi_bridge.errors import ImageError
from pi_bridge.testing import SandboxSuite
from tests.engines import BUSYBOX, DEBIAN
from tests.sandbox.helpers import order
from tests.support import lacks
from tests.workspace.support import patch_paths


@pytest.mark.usefixtures("podman")
class TestContainer(SandboxSuite):
    sandbox = Container(BUSYBOX)


def test_a_task_works_on_a_copy_inside_and_leaves_no_container(engine, pool, tmp_path, monkeypatch):
    monkeypatch.setenv("http_proxy", "http://of-the-host.invalid")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (source := tmp_path / "clock").mkdir()
    (source / "a").write_text("1\n")
    command = "echo 2 >a; { pwd; id -un; echo $HOME $NAMED $http_proxy; ls /sys/class/net; } >facts"
    sandbox = Container(BUSYBOX, user="nobody")
    task = Task(
        order("bash", command=command), workspace=Workspace(dir=source), sandbox=sandbox, env={"NAMED": "x"}
    )
    result = pool.run(task)
    assert "-1\n+2\n" in result.diff
    assert result.diff.endswith("+/workspace/clock\n+nobody\n+/tmp x\n+lo\n")
    assert (source / "a").read_text() == "1\n"
    assert engine.containers() == []


def test_users_uploads_variables_and_time_outs(podman):
    variables = {"PLAIN": ' "a" #b', "LINES": "one\ntwo"}
    with Environment(
        sandbox=Container(DEBIAN, user="nobody", workdir="/new/app", variables=variables)
    ) as env:
        env.upload({"/tests/test.sh": "#!/bin/sh\necho ran", "mine": "x"})
        assert (
            env.exec('/tests/test.sh; echo y >>mine; echo "$PLAIN$LINES"').output == 'ran\n "a" #bone\ntwo\n'
        )
        assert env.download("mine") == b"xy\n"
        assert env.exec("touch /etc/x").exit_code == 1
        for root in ("root", ""):
            assert env.exec("touch /etc/x; id -u; echo $HOME", user=root).output == "0\n/root\n"
        with pytest.raises(ExecError):  # it kills the shell that would report back
            env.exec("kill -9 -1", user="root")
        assert env.exec("echo alive").output == "alive\n"
        with pytest.raises(WorkspaceError, match="no diff"):
            env.diff()


def test_the_images_repository_gives_a_diff_without_the_agents_git_settings(podman, tmp_path):
    (tmp_path / "Dockerfile").write_text(
        f"FROM {DEBIAN}\nWORKDIR /testbed\n"
        "RUN git init -q && echo '*.log' >.gitignore && echo 1 | tee a b.log"
        " && git add -f . && git -c user.name=A -c user.email=a@b commit -qm start && echo 1 >c.log\n"
    )
    with Environment(sandbox=Container(build=tmp_path)) as env:
        env.exec("echo 2 | tee a b.log new; python3 -m json.tool --help; echo x >/tmp/x")
        assert (patch_paths(env.diff()), env.left_out()) == (["a", "b.log", "new"], [])
        trap = "for n in core.fsmonitor filter.x.clean; do git config $n 'touch /tmp/ran'; done"
        env.exec(f"{trap}; echo '* filter=x' >.git/info/attributes; touch /usr/bin/tool; rm /etc/issue")
        assert patch_paths(env.diff()) == ["a", "b.log", "new"]
        assert [note.split()[0] for note in env.left_out()] == ["/etc", "/usr/bin/tool"]
        assert env.exec("ls /tmp/ran").exit_code


def test_memory_has_a_ceiling_and_a_kill_is_named_and_harms_no_neighbour(engine):
    if os.getuid():
        lacks("limits for an ordinary user need cgroups that are delegated to it")
    with (
        Environment(sandbox=Container(BUSYBOX)) as neighbour,
        Environment(sandbox=Container(BUSYBOX, memory="32m", cpus=999)) as env,
    ):
        ceiling = neighbour.resources.memory
        assert ceiling == pytest.approx(psutil.virtual_memory().total * 0.75, rel=0.01)
        assert (neighbour.resources.is_ceiling, env.resources.is_ceiling) == (True, False)
        limits = engine(
            "inspect", "--format={{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}", *engine.containers()
        )
        assert set(limits.splitlines()) == {f"{ceiling} 4096", f"{32 * 2**20} 4096"}
        neighbour.exec("sleep 600 >/dev/null 2>&1 &")
        killed = env.exec(hungry := "dd if=/dev/zero of=/dev/null bs=200M count=1")
        assert killed.exit_code == 137
        assert "killed for lack of memory. The container's limit is 32 MiB" in killed.output
        assert env.exec("exit 137").output == ""
        assert env.exec(f"{hungry}; true").exit_code == 0
        assert (env.resources.memory_kills, neighbour.resources.memory_kills) == (2, 0)
        assert neighbour.has_processes()


def test_a_full_store_is_seen_from_inside(small_docker):
    small_docker(16)
    with Environment(sandbox=Container(BUSYBOX)) as env:
        env.exec("echo 'No space left on device'; exit 1")
        assert env.resources.disk_full_at is None
        began = time.monotonic()
        env.exec("cat /dev/zero >/big")
        assert env.resources.disk_full_at > began


def test_a_wrong_user_and_a_missing_gpu_get_the_engines_words(engine):
    with pytest.raises(ImageError, match="unable to find user nemo"):
        Environment(sandbox=Container(BUSYBOX, user="nemo"))
    if not shutil.which("nvidia-smi"):
        with pytest.raises(ImageError, match=r"\[\[gpu\]\]|nvidia.com/gpu=0"):
            Environment(sandbox=Container(BUSYBOX, gpus=1))
    assert engine.containers() == []


def test_the_proxies_of_dockers_settings_enter_only_with_the_network(docker, tmp_path, monkeypatch):
    proxies = {"httpsProxy": "http://me:hunter2@proxy.invalid", "noProxy": "internal.invalid"}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": proxies}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    for network in (False, True):
        with Environment(sandbox=Container(BUSYBOX, network=network)) as env:
            assert (".invalid" in env.exec("env; cat /proc/1/environ").output) == network


@pytest.mark.usefixtures("home")
def test_what_the_engine_writes_after_a_pause_is_no_change(docker):
    given = {"sandbox": Container(BUSYBOX), "workspace": Workspace(files={"a": "1"}), "key": "sample"}
    Environment(**given).close()
    with Environment(**given) as env:
        assert (env.resumed, env.diff(), env.left_out()) == (True, "", [])
        env.exec("echo 10.0.0.1 mine >>/etc/hosts")
        env.diff()
        assert [note.split()[0] for note in env.left_out()] == ["/etc/hosts"]
        env.discard()


def test_network_is_the_engines_usual_one_on_request(podman, scripted, tmp_path, monkeypatch):
    settings = Path(podman.env["CONTAINERS_CONF"]).read_text().replace('netns = "none"', 'netns = "host"')
    (tmp_path / "containers.conf").write_text(settings)
    monkeypatch.setenv("CONTAINERS_CONF", str(tmp_path / "containers.conf"))
    port = urlsplit(scripted([]).provider.base_url).port
    for network in (False, True):
        with Environment(sandbox=Container(BUSYBOX, network=network)) as env:
            assert (env.exec(f"nc 127.0.0.1 {port} -e true").exit_code == 0) == network
