"""What is in and out of sight under Bubblewrap."""

import os
import socket
import subprocess
import sys
import tempfile
import uuid
import venv
from pathlib import Path

import pytest

from pi_bridge import Bubblewrap, Environment, Provider, SetupError, Task, Workspace
from tests.sandbox.helpers import order, use
from tests.support import needs

SECRET = "the hidden answer"
CONNECT = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1].replace('@', chr(0)))"
PYTHON = os.path.realpath(sys.executable)


@pytest.fixture(autouse=True)
def bwrap():
    needs("bwrap")


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def secret_in(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "secret.txt").write_text(SECRET)
    return folder


def glimpses(session, folder):
    """The tools that learn something of the secret in a folder."""
    file = f"{folder}/secret.txt"
    learned = {
        "read": SECRET in use(session, "read", path=file).content,
        "bash": SECRET in use(session, "bash", command=f"cat {file}").content,
        "grep": SECRET in use(session, "grep", pattern="hidden", path=str(folder)).content,
        "find": "secret.txt" in use(session, "find", pattern="*.txt", path=str(folder)).content,
        "ls": "secret.txt" in use(session, "ls", path=str(folder)).content,
    }
    return {tool for tool, saw in learned.items() if saw}


def changes(session, folder):
    """The tools that change the secret in a folder."""
    file = folder / "secret.txt"
    calls = {
        "edit": {"path": str(file), "edits": [{"oldText": "hidden", "newText": "wrong"}]},
        "write": {"path": str(file), "content": "wrong"},
        "bash": {"command": f"echo wrong >{file}"},
    }
    changed = set()
    for tool, arguments in calls.items():
        use(session, tool, **arguments)
        if file.read_text() != SECRET:
            changed.add(tool)
            file.write_text(SECRET)
    return changed


READERS, WRITERS = {"read", "bash", "grep", "find", "ls"}, {"edit", "write", "bash"}


@pytest.mark.parametrize("where", ["beside", "home", "link", "hidden"])
def test_no_tool_reaches_what_is_out_of_sight(where, agent, work, home):
    folder = secret_in({"home": home / ".ssh", "hidden": work / "tests"}.get(where, work.parent / "other"))
    if where == "link":
        (work / "link").symlink_to(folder)
        folder = work / "link"
    session = agent(Bubblewrap(hide=[folder] if where == "hidden" else []))
    assert glimpses(session, folder) == set()
    assert changes(session, folder) == set()


def test_shown_paths_are_read_only_or_writable(agent, work, home):
    data, cache, frozen = secret_in(home / "data"), secret_in(home / "cache"), secret_in(work / "frozen")
    session = agent(Bubblewrap(read=[data, frozen], write=[cache]))
    for folder, writers in {data: set(), frozen: set(), cache: WRITERS, secret_in(work): WRITERS}.items():
        assert glimpses(session, folder) == READERS
        assert changes(session, folder) == writers


def test_a_write_beside_the_folder_or_to_the_system_changes_nothing(agent):
    session = agent(Bubblewrap())
    name = f"pi-bridge-test-{uuid.uuid4()}"
    for path in (f"../{name}", f"/{name}"):
        assert use(session, "write", path=path, content="x").content.startswith("EROFS")
    assert session.exec("test -w /etc").exit_code == 1
    assert (session.exec(f"touch /usr/bin/{name}").exit_code == 0) is os.access("/usr", os.W_OK)
    assert not Path("/usr/bin", name).exists()


def test_home_and_temp_are_private_and_last(agent, home):
    name = f"pi-bridge-test-{uuid.uuid4()}"
    session, neighbour = agent(Bubblewrap()), agent(Bubblewrap())
    assert session.exec(f"echo 1 >~/{name}; echo 2 >$TMPDIR/{name}").exit_code == 0
    assert use(session, "read", path=f"~/{name}").content == "1\n"
    assert session.exec(f"cat /tmp/{name}").output == "2\n"
    assert neighbour.exec(f"test -e ~/{name} || test -e /tmp/{name}").exit_code == 1
    assert not (home / name).exists() and not Path("/tmp", name).exists()


def test_a_working_folder_in_the_home_and_behind_a_link(agent, home):
    secret_in(home)
    (home / "code" / "project").mkdir(parents=True)
    (home / "shortcut").symlink_to("code/project")
    session = agent(Bubblewrap(), cwd=home / "shortcut")
    assert not use(session, "write", path="new.txt", content="new").is_error
    assert (home / "code" / "project" / "new.txt").read_text() == "new"
    assert glimpses(session, home) == set()


def test_showing_the_root_still_hides_the_private_places(agent, tmp_path):
    session = agent(Bubblewrap(read=["/"]))
    assert session.exec("test -d /var/lib").exit_code == 0
    assert glimpses(session, secret_in(tmp_path / "other")) == set()


def test_a_hidden_file_cannot_be_moved_into_sight(agent, work):
    folder = secret_in(work / "a" / "b")
    sandbox = Bubblewrap(hide=[folder / "secret.txt", work / "not-there"])
    session = agent(sandbox)
    assert use(session, "read", path="a/b/secret.txt").is_error
    for move in ("mv a c", "mv a/b a/c", "mv a/b/secret.txt c"):
        assert session.exec(move).exit_code != 0
    assert (folder / "secret.txt").read_text() == SECRET
    assert not (work / "not-there").exists()


def test_a_virtual_environment_brings_its_python(agent, home):
    venv.create(home / "venv", symlinks=True)
    session = agent(Bubblewrap(read=[home / "venv"]), env={"PATH": f"{home}/venv/bin:/usr/bin:/bin"})
    result = session.exec("python -c 'import json, sys; print(sys.prefix, sys.version)'")
    assert result.output == f"{home}/venv {sys.version}\n"


@pytest.mark.parametrize("network", [False, True])
def test_the_network_is_there_only_when_asked_for(network, agent):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"echo >/dev/tcp/127.0.0.1/{listener.getsockname()[1]}"
        assert use(agent(Bubblewrap(network)), "bash", command=command).is_error is not network


def test_the_network_comes_with_the_resolver(agent):
    result = agent(Bubblewrap(network=True)).exec("cat /etc/hosts /etc/resolv.conf")
    assert result.output == Path("/etc/hosts").read_text() + Path("/etc/resolv.conf").read_text()


@pytest.mark.parametrize("abstract", [False, True])
def test_sockets_of_the_host_are_out_of_reach(abstract, agent):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        address = f"@{uuid.uuid4()}" if abstract else f"{folder}/socket"
        listener.bind(address.replace("@", "\0"))
        listener.listen()
        command = f'{PYTHON} -c "{CONNECT}" {address}'
        assert agent(None).exec(command).exit_code == 0
        output = agent(Bubblewrap(read=[sys.base_prefix])).exec(command).output
        assert ("ConnectionRefusedError" if abstract else "FileNotFoundError") in output


def test_a_server_inside_serves_later_commands(agent, work):
    (work / "page").write_text("served")
    session = agent(Bubblewrap(read=[sys.base_prefix]))
    use(session, "bash", command=f"{PYTHON} -m http.server --bind 127.0.0.1 8000 &")
    fetch = (
        "until exec 5<>/dev/tcp/127.0.0.1/8000; do sleep 0.05; done; printf 'GET /page\\n\\n' >&5; cat <&5"
    )
    assert use(session, "bash", command=fetch, timeout=60).content.endswith("served")


def test_no_key_process_descriptor_or_privilege_gets_inside(agent, server, monkeypatch):
    key = "sk-test-0123456789abcdef0123456789"
    monkeypatch.setenv("SOME_API_KEY", key)
    monkeypatch.setenv("INHERITED", "yes")
    session = agent(Bubblewrap(), provider=Provider(server.provider.base_url, key), env={"odd-name": "a'b\n"})
    seen = session.exec("env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline").output
    assert "INHERITED=yes" in seen and "odd-name=a'b\n" in seen
    assert key not in seen and "main.js" not in seen
    assert session.exec("ls /proc/$$/fd; :").output.split() == ["0", "1", "2"]
    status = session.exec("grep -E '^(CapEff|CapPrm|NoNewPrivs)' /proc/self/status | cut -f2").output
    assert [int(value, 16) for value in status.split()] == [0, 0, 1]


def test_what_only_root_may_read_stays_unreadable(agent):
    assert (
        agent(Bubblewrap()).exec("test -f /etc/passwd && ! test -f /etc/shadow -a -r /etc/shadow").exit_code
        == 0
    )


def test_signals_from_inside_do_not_end_the_sandbox(agent):
    session = agent(Bubblewrap())
    session.exec(
        "[[ $(</proc/1/comm) == pi-bridge ]] && for name in HUP INT TERM KILL; do kill -$name 1; done"
    )
    assert session.exec("cat /proc/1/comm").output == "pi-bridge\n"


def test_a_task_sees_its_workspace_and_no_other(pool):
    other = pool.run(Task("Hi", workspace=Workspace(files={"secret.txt": SECRET}, keep=True)))
    try:
        prompt = order("bash", command=f"cat mine.txt {other.cwd}/secret.txt >seen.txt")
        result = pool.run(
            Task(prompt, workspace=Workspace(files={"mine.txt": "mine\n"}), sandbox=Bubblewrap())
        )
        assert "+mine" in result.diff and SECRET not in result.diff
    finally:
        subprocess.run(["rm", "-r", other.cwd], check=True)


class TestResources:
    def prompt(self, session, server):
        session.send("Hi")
        return server.requests[-1].system

    def test_context_files_are_those_in_sight(self, agent, server, work):
        (work / "rules.md").write_text("Use tabs.")
        (work / "AGENTS.md").symlink_to("rules.md")
        (work.parent / "AGENTS.md").write_text("From above.")
        prompt = self.prompt(agent(Bubblewrap()), server)
        assert "Use tabs." in prompt and "From above." not in prompt
        prompt = self.prompt(agent(Bubblewrap(read=[work.parent / "AGENTS.md"])), server)
        assert prompt.index("From above.") < prompt.index("Use tabs.")

    def test_a_link_brings_no_hidden_file_into_the_prompt(self, agent, server, work, tmp_path):
        secret = secret_in(tmp_path / "other") / "secret.txt"
        (work / "AGENTS.md").symlink_to(secret)
        assert SECRET in self.prompt(agent(None), server)
        assert SECRET not in self.prompt(agent(Bubblewrap()), server)
        with pytest.raises(SetupError, match="context file.*AGENTS.md"):
            agent(Bubblewrap(), context_files=[work / "AGENTS.md"])
        assert SECRET in self.prompt(agent(Bubblewrap(), context_files=[secret]), server)

    def test_a_named_skill_is_shown_but_not_through_the_agents_link(self, agent, server, work, home):
        skill = home / "skills" / "greet"
        skill.mkdir(parents=True)
        (skill / "SKILL.md").write_text("---\nname: greet\ndescription: How to greet.\n---\nSay hello.")
        session = agent(Bubblewrap(), skills=[skill])
        assert "How to greet." in self.prompt(session, server)
        assert "Say hello." in use(session, "read", path=f"{skill}/SKILL.md").content
        (work / "greet").symlink_to(skill)
        with pytest.raises(SetupError, match="skill .*SKILL.md is out of sight"):
            agent(Bubblewrap(), skills=[work / "greet"])


class TestRefusals:
    def test_no_bwrap(self, monkeypatch, tmp_path):
        for name, value in {"PATH": tmp_path, "PI_BRIDGE_HOME": tmp_path, "PI_BRIDGE_OFFLINE": 1}.items():
            monkeypatch.setenv(name, str(value))
        with pytest.raises(SetupError, match="bubblewrap is needed.*apt install bubblewrap"):
            Environment(cwd=tmp_path, sandbox=Bubblewrap())

    def test_a_bwrap_that_may_not_make_namespaces(self, agent, monkeypatch, tmp_path):
        (tmp_path / "bwrap").write_text(
            "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1"
        )
        (tmp_path / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
        with pytest.raises(SetupError, match="uid map: Permission denied\nIt needs user namespaces"):
            agent(Bubblewrap())

    def test_the_temp_folder_itself(self, agent):
        with pytest.raises(SetupError, match="other sessions' files"):
            agent(Bubblewrap(), cwd=tempfile.gettempdir())

    def test_a_hidden_working_folder(self, agent, work):
        with pytest.raises(SetupError, match="both the working folder and hidden"):
            agent(Bubblewrap(hide=[work]))

    def test_a_shown_path_that_the_agent_could_redirect(self, agent, work, home):
        (work / "data").symlink_to(home)
        with pytest.raises(SetupError, match="a link that an agent could point anywhere"):
            agent(Bubblewrap(read=[work / "data"]))


def test_a_relative_hidden_path_is_taken_from_the_working_folder(agent, work):
    secret_in(work / "tests")
    assert use(agent(Bubblewrap(hide=["tests"])), "read", path="tests/secret.txt").is_error
    assert use(agent(Bubblewrap()), "read", path="tests/secret.txt").content == SECRET
    assert agent(Bubblewrap(hide=[".env"])).exec("ls -A").output == "tests\n"


def test_git_works_in_a_linked_worktree_but_not_in_one_that_the_agent_names(agent, work, home):
    git = "git -c user.name=a -c user.email=a@example.org"
    for name in ("main", "other"):
        script = f"git init -q {name}; cd {name}; {git} commit -qm {name} --allow-empty"
        script += f"; git worktree add -q ../{name}2"
        subprocess.run(script, shell=True, cwd=home, check=True)
    session = agent(Bubblewrap(), cwd=home / "main2")
    assert session.exec(f"{git} commit -qm next --allow-empty; git log --format=%s").output == "next\nmain\n"
    session.exec(f"echo 'gitdir: {home}/other/.git/worktrees/other2' >.git")
    assert "not a git repository" in agent(Bubblewrap(), cwd=home / "main2").exec("git log").output
