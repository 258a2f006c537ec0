"""A project works in its confined copy: at its own path, with the user's programs and mirrors."""

import os
import subprocess
import sys
import uuid
import venv
from pathlib import Path

import pytest

from pi_bridge import Bubblewrap, Confined, CustomTool, Environment, ExecError, Host, Task, Workspace
from tests.sandbox.helpers import order
from tests.support import needs, wait_until

SITE = f"lib/python3.{sys.version_info.minor}/site-packages"


@pytest.fixture
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def project(home):
    """It is installed in its own virtual environment, as `pip install -e .` leaves it."""
    project = write(home / "code/calc", {"src/calc.py": "print('original')\n", "tests/answer": "forty-two"})
    venv.create(project / ".venv", symlinks=True)
    script = f"#!{project}/.venv/bin/python\nimport calc\n"
    return write(
        project, {f".venv/{SITE}/__editable__.calc.pth": f"{project}/src\n", ".venv/bin/calc": script}
    )


@pytest.fixture
def active(home, monkeypatch):
    """An active virtual environment outside the project."""
    venv.create(folder := home / "envs/work", symlinks=True)
    monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
    return write(folder, {f"{SITE}/old.py": ""})


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


def confined(workspace, sandbox=None, **options):
    return Environment(workspace=workspace, sandbox=sandbox, **options)


EDIT = "echo \"print('copy')\" >src/calc.py"


def test_the_copy_stands_at_its_originals_path(project):
    needs("bwrap")
    with confined(Workspace(dir=project)) as env:
        assert env.cwd == project != env.host_folder
        assert env.exec(f"{EDIT}; pwd; .venv/bin/calc; rm -r .venv/{SITE}").output == f"{project}\ncopy\n"
        assert "copy" in (env.host_folder / "src/calc.py").read_text()
    assert subprocess.check_output(project / ".venv/bin/calc") == b"original\n"


def test_a_copy_with_no_original_stands_at_one_path(home):
    needs("bwrap")
    with confined(Workspace(files={"a": ""})) as env:
        assert env.cwd == Path("/workspace") and env.exec("ls $PWD").output == "a\n"


def test_what_is_hidden_of_the_original_is_hidden_of_the_copy(project):
    needs("bwrap")
    with confined(Workspace(dir=project), Confined(hide=[project / "tests"])) as env:
        assert "forty-two" not in env.exec(f"cat tests/answer {env.host_folder}/tests/answer").output


@pytest.mark.parametrize("sandbox", [Confined(host_path=True), Host()])
def test_where_it_keeps_its_host_path_its_environment_is_pointed_at_it(sandbox, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    with Environment(workspace=Workspace(dir=project), sandbox=sandbox) as env:
        assert env.cwd == env.host_folder and env.left_out() == []
        assert env.exec(f"{EDIT}; calc").output == "copy\n"
        assert subprocess.check_output(env.host_folder / ".venv/bin/calc") == b"copy\n"


def test_a_python_tool_is_never_given_the_originals_path(project, pool):
    tool = CustomTool("noop", "Does nothing.", {"type": "object", "properties": {}}, lambda arguments: "")
    prompt = order("bash", command=f"{EDIT}; pwd; .venv/bin/calc")
    with confined(Workspace(dir=project)) as env:
        result = pool.run(Task(prompt, environment=env, custom_tools=[tool]))
        assert f"{env.host_folder}\\ncopy" in str(result.messages[-2]) and env.cwd == env.host_folder
        assert subprocess.check_output(env.host_folder / ".venv/bin/calc") == b"copy\n"


def test_a_copy_that_is_kept_runs_itself_on_the_host(project, temp):
    with confined(Workspace(dir=project, keep=True)) as env:
        env.exec(EDIT)
    assert subprocess.check_output(env.host_folder / ".venv/bin/calc") == b"copy\n"


def test_a_checkout_has_the_active_environment_of_its_repository(project, monkeypatch):
    needs("bwrap")
    git = "git init -q; git add src; git -c user.name=a -c user.email=a@example.org commit -qm first"
    subprocess.run(git, shell=True, cwd=project, check=True)
    monkeypatch.setenv("PATH", f"{project}/.venv/bin:{os.environ['PATH']}")
    with confined(Workspace(repo=project)) as env:
        assert env.exec(f"{EDIT}; calc; ls").output == "copy\nsrc\n"


def test_an_install_changes_nothing_outside_and_lasts_through_a_pause(active, project):
    needs("bwrap")
    key, workspace = str(uuid.uuid4()), Workspace(dir=project)
    with confined(workspace, key=key) as env:
        assert env.exec("python -c 'import old'").exit_code == 0 and env.left_out() == []
        assert env.exec(f"touch {active}/{SITE}/new.py && rm {active}/{SITE}/old.py").exit_code == 0
        with confined(workspace) as neighbour:
            assert neighbour.exec("python -c 'import old' && ! python -c 'import new'").exit_code == 0
    with confined(workspace, key=key) as env:
        try:
            assert env.resumed and env.cwd == project and env.exec("python -c 'import new'").exit_code == 0
            assert env.left_out() == [f"{active}/{SITE}/{name}.py" for name in ("new", "old")]
        finally:
            env.discard()
    assert os.listdir(active / SITE) == ["old.py"]


def test_without_overlays_an_install_fails_with_the_cause(active, home, monkeypatch, caplog):
    old = f'#!/bin/sh\ncase "$*" in *--overlay*) exit 1;; esac\nexec {needs("bwrap")} "$@"\n'
    monkeypatch.setenv("PATH", f"{write(home / 'old', {'bwrap': old})}:{os.environ['PATH']}")
    with confined(Workspace()) as env:
        assert "Read-only file system" in env.exec(f"python -c 'import old' && touch {active}/new").output
    assert "has no overlays" in caplog.text


def test_programs_and_mirrors_come_without_credentials(home, monkeypatch):
    needs("bwrap")
    node = ".nvm/versions/node/v24"
    files = {
        ".cargo/bin/cargo": "#!/bin/sh\ncat ~/.rustup/version ~/.cargo/config.toml\n",
        ".cargo/bin/rustup": "",
        ".rustup/version": "rust\n",
        ".cargo/credentials.toml": "secret",
        ".cargo/config.toml": '[registries.a]\nindex = "https://auth.example.org/"\ntoken = "secret"\n',
        f"{node}/lib/node_modules/npm/cli": "#!/bin/sh\necho npm\n",
        f"{node}/bin/node": "",
        f"{node}/etc/npmrc": "registry=https://example.org/\n_auth=secret\n",
        ".local/share/tool/bin/tool": "#!/bin/sh\necho tool\n",
        ".local/share/keyrings/login": "secret",
        ".local/bin/other": "",
        ".config/pip/pip.conf": "[global]\n# secret\nindex-url = https://me:secret@example.org/simple\n",
        ".condarc": "channels:\n  - https://example.org/t/secret/main\nproxy_servers:\n  http: secret\n",
        ".m2/settings.xml": "<settings><servers><password>secret</password></servers><mirrors/></settings>",
        ".gitconfig": "[user]\n\tname = Someone\n[http]\n\textraHeader = secret\n",
    }
    write(home, files)
    (home / node / "bin/npm").symlink_to("../lib/node_modules/npm/cli")
    (home / ".local/bin/tool").symlink_to("../share/tool/bin/tool")
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{home}/{node}/bin:{home}/.local/bin:/usr/bin:/bin")
    with confined(Workspace(), Bubblewrap()) as env:
        assert env.exec("cargo; npm; tool; git config user.name; cat ~/.config/pip/pip.conf").output == (
            'rust\n[registries.a]\nindex = "https://auth.example.org/"\nnpm\ntool\nSomeone\n'
            "[global]\nindex-url = https://example.org/simple\n"
        )
        assert env.exec("grep -r secret ~").output == ""


def test_each_sandbox_sees_the_programs_and_settings_as_they_are_now(home, monkeypatch):
    monkeypatch.setenv("PATH", f"{home}/tools/bin:{os.environ['PATH']}")

    def seen():
        with confined(Workspace()) as env:
            return env.exec("{ greet; cat ~/.npmrc; } 2>/dev/null").output

    assert seen() == ""
    write(home, {"tools/bin/greet": "#!/bin/sh\necho hello\n"})
    assert seen() == "hello\n"
    write(home, {".npmrc": "fund=false\n"})
    assert seen() == "hello\nfund=false\n"
    write(home, {".npmrc": "audit=true\n"})
    assert seen() == "hello\naudit=true\n"


def test_a_command_that_kills_the_shell_above_it_is_ended_and_the_next_one_runs(home):
    with confined(Workspace()) as env:
        with pytest.raises(ExecError, match="shell was killed"):
            env.exec("kill -KILL $PPID; sleep 600")
        wait_until(lambda: not env.processes())
        assert env.exec("echo next >/dev/stdout").output == "next\n"


def test_a_link_in_the_projects_environment_brings_nothing_into_sight(project, home):
    needs("bwrap")
    write(home, {"private/bin/key": "secret"})
    for name in ("python", "other"):
        (project / ".venv/bin" / name).unlink(missing_ok=True)
        (project / ".venv/bin" / name).symlink_to(home / "private/bin/key")
    path = f"{project}/.venv/bin:/usr/bin:/bin"
    with Environment(cwd=project, sandbox=Bubblewrap(), env={"PATH": path}) as env:
        assert "secret" not in env.exec("cat .venv/bin/python .venv/bin/other").output


def test_a_link_left_before_a_pause_redirects_no_mount(active, home):
    needs("bwrap")
    key = str(uuid.uuid4())
    with confined(Workspace(), key=key) as env:
        assert env.exec("mv ~/envs ~/moved && ln -s /tmp ~/envs").exit_code == 0
    with confined(Workspace(), key=key) as env:
        result = env.exec("test ! -L ~/envs -a ! -e /tmp/work && python -c 'import old'")
        env.discard()
    assert result.exit_code == 0


@pytest.mark.parametrize("sandbox", [Confined(), Host()])
def test_git_does_not_find_a_repository_above_the_copy(sandbox, home, temp):
    subprocess.run(["git", "init", "-q", temp.parent], check=True)
    with Environment(workspace=Workspace(), sandbox=sandbox) as env:
        assert "not a git repository" in env.exec("git status").output
