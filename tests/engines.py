"""Real container engines for tests, with stores of their own that last between runs.

`podman` runs on this machine, with no networks, and every pull fails before it connects. `eval "$(python -m
tests.engines)"` points a shell at its store. `docker` and `networked_podman` run in a `Lab`, where bridges,
firewall rules and a registry touch nothing of this machine's. The two images are made here.
"""

import contextlib
import functools
import io
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from filelock import FileLock, Timeout

from tests import registry
from tests.support import lacks, needs, refusal_of, wait_until

DEBIAN = "localhost/pi-bridge-test/debian"
"""Debian with bash, python3 and git."""
BUSYBOX = "localhost/pi-bridge-test/busybox"
"""A POSIX shell and its utilities, and nothing else."""

HOME = Path(f"/var/tmp/pi-bridge-tests-{os.getuid()}")
ARCHIVES = Path("/var/tmp/pi-bridge-test-images")
"""Root makes these, and an ordinary user's tests import them too."""
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OUTSIDE = ("192.0.2.1", registry.PORT)
"""A server that a lab's containers reach only if they have the network."""


@functools.cache
def podman_variables():
    """The variables that select the tests' store. The first call makes it, which takes about a minute."""
    needs("podman")
    if os.getuid():
        _needs_ids()
    (HOME / "run").mkdir(0o700, parents=True, exist_ok=True)
    program = HOME / "podman"
    variables = {"PI_BRIDGE_ENGINE": str(program)}
    if os.getuid():
        variables["XDG_RUNTIME_DIR"] = str(HOME / "run")
    # A build does not heed `netns` in the settings.
    script = f"""#!/bin/sh
        [ "$1" != build ] || {{ shift; set -- build --network=none "$@"; }}
        exec {needs("podman")} "$@"\n"""
    with FileLock(HOME / "lock"):
        if not program.exists() or program.read_text() != script:
            program.write_text(script)
            program.chmod(0o755)
        for variable, text in _settings().items():
            path = HOME / variable.lower().replace("_conf", ".conf")
            if not path.exists() or path.read_text() != text:
                path.write_text(text)
            variables[variable] = str(path)
        Engine("podman", variables).import_images()
    return variables


def _needs_ids():
    """An ordinary user's Podman and mmdebstrap map a range of ids into a user namespace."""
    if refusal := refusal_of(needs("unshare"), "--map-auto", "--map-root-user", "true"):
        lacks(f"this user cannot map a range of ids from /etc/subuid: {refusal}")


def _settings(networks='default_network = "unused"'):
    """By default Podman's usual network has another name, so that a test which joins it fails."""
    # crun refuses hybrid cgroups, and Podman's default limits may be more than root can grant in CI.
    limits = "" if os.getuid() else 'default_ulimits = ["nofile=20000:20000", "nproc=4096:4096"]'
    blocked = ("localhost", "*.com", "*.dev", "*.io", "*.org")
    return {
        "CONTAINERS_CONF": (
            f'[containers]\n{limits}\nnetns = "none"\n'
            '[engine]\nruntime = "runc"\ncgroup_manager = "cgroupfs"\n'
            f'events_logger = "none"\nexit_command_delay = 1\ntmp_dir = "{HOME}/run/libpod"\n'
            f"[network]\n{networks}\n"
        ),
        "CONTAINERS_STORAGE_CONF": (
            f'[storage]\ndriver = "overlay"\ngraphroot = "{HOME}/store"\nrunroot = "{HOME}/run/store"\n'
            f'rootless_storage_path = "{HOME}/store"\n'
        ),
        "CONTAINERS_REGISTRIES_CONF": "".join(
            f'[[registry]]\nprefix = "{name}"\nlocation = "{"" if "*" in name else name}"\nblocked = true\n'
            for name in blocked
        ),
    }


def _archive(image):
    path = ARCHIVES / f"{Path(image).name}.tar"
    if not path.exists():
        ARCHIVES.mkdir(exist_ok=True)
        with FileLock(ARCHIVES / "lock"):
            if not path.exists():
                {BUSYBOX: _make_busybox, DEBIAN: _make_debian}[image](draft := path.with_suffix(".part.tar"))
                draft.rename(path)
    return path


def _make_debian(path):
    lists = (Path("/etc/apt/sources.list.d/debian.sources"), Path("/etc/apt/sources.list"))
    unneeded = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]
    command = [needs("mmdebstrap"), "--quiet", "--variant=apt", "--include=python3,git", *unneeded]
    subprocess.run([*command, "bookworm", path, next(filter(Path.exists, lists))], check=True)


def _make_busybox(path):
    """The program must be the static one, from Debian's busybox-static."""
    program = needs("busybox")
    with tarfile.open(path, "w") as archive:

        def add(name, kind, mode, content=b"", link=""):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.size, entry.linkname = kind, mode, len(content), link
            archive.addfile(entry, io.BytesIO(content))

        for folder, mode in (("bin", 0o755), ("etc", 0o755), ("root", 0o700), ("tmp", 0o1777)):
            add(folder, tarfile.DIRTYPE, mode)
        add("bin/busybox", tarfile.REGTYPE, 0o755, Path(program).read_bytes())
        for name in set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}:
            add(f"bin/{name}", tarfile.SYMTYPE, 0o777, link="busybox")
        users = b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n"
        add("etc/passwd", tarfile.REGTYPE, 0o644, users)


class Engine:
    """Call it to run the engine's command and get its output."""

    def __init__(self, program, env, registry=None):
        self.program, self.env, self.registry = program, env, registry

    def __call__(self, *arguments):
        command = [self.program, *arguments]
        done = subprocess.run(command, env=os.environ | self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def tag(self, image, name):
        """Give an image the name that a task's FROM expects."""
        self("tag", image, name)

    def import_images(self, images=(BUSYBOX, DEBIAN)):
        present = self("images", "--format", "{{.Repository}}").split()
        for image in images:
            if image not in present:
                self("import", "--change", f"ENV PATH={PATH}", _archive(image), image)

    def containers(self, *, running=False):
        """The containers that this test has made, and that still exist."""
        return self._own("ps", *([] if running else ["--all"]))

    def leftovers(self):
        """Its networks and volumes too."""
        return [*self.containers(), *self._own("network", "ls"), *self._own("volume", "ls")]

    @contextlib.contextmanager
    def chosen(self, state, monkeypatch):
        """Be the engine of this process and its children, for one test. What that leaves is removed."""
        env = {**self.env, "XDG_STATE_HOME": str(state), "PI_BRIDGE_SIDECAR_IMAGE": DEBIAN}
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        yield (engine := Engine(self.program, env, self.registry))
        if left := engine.containers():
            at_once = ["--ignore", "--depend", "--time=0"] if self.program.endswith("podman") else []
            engine("rm", "--force", *at_once, *left)

    def _own(self, *listing):
        owner = Path(self.env["XDG_STATE_HOME"]) / "pi-bridge" / "owner"
        if not owner.exists():
            return []
        return self(*listing, "--quiet", "--filter", f"label=pi-bridge.owner={owner.read_text()}").split()


class Lab:
    """Network, mount and process namespaces, with Docker's daemon and a registry. All in them ends with it.

    A lab takes the first folder that no other has, and finds the images of earlier runs there.
    """

    def __init__(self, megabytes=None):
        """With `megabytes`, Docker's store is a disk of that size, and has only BUSYBOX."""
        if os.getuid():
            lacks("only root can make a lab")
        self._stack = contextlib.ExitStack()
        self.folder = folder = self._take_folder("small" if megabytes else "lab")
        self._images = [BUSYBOX] if megabytes else [BUSYBOX, DEBIAN]
        for name in ("registry", "client"):
            shutil.rmtree(folder / name, ignore_errors=True)
        for name in ("registry", "client", "docker", "bin"):
            (folder / name).mkdir(exist_ok=True)
        for name in ("docker.sock", "pid"):
            (folder / name).unlink(missing_ok=True)
        self._registry = registry.Registry(folder / "registry", _archive(BUSYBOX))
        (folder / "daemon.json").write_text(json.dumps({"deprecated-key-path": f"{folder}/key.json"}))
        script = f"""set -e
            mount -t tmpfs tmpfs /run; mount -t tmpfs tmpfs /dev/shm
            {f"mount -t tmpfs -o size={megabytes}m tmpfs docker" if megabytes else ""}
            ip link set lo up; ip address add {OUTSIDE[0]}/32 dev lo
            # If Docker has to turn this on, it also drops what is forwarded, and so parts Podman's services.
            echo 1 >/proc/sys/net/ipv4/ip_forward
            {shlex.join([sys.executable, "-I", registry.__file__])} registry &
            {needs("dockerd")} --config-file daemon.json --data-root {folder}/docker --pidfile pid \\
                --host unix://{folder}/docker.sock --dns 127.0.0.1 --cgroup-parent /pi-bridge-tests \\
                --default-ulimit nofile=4096:4096 &
            # Only while it waits does this shell reap orphans. Podman takes a zombie for a live process.
            exec 3<&0; read -r _ <&3 & wait $!"""
        namespaces = [needs("unshare"), "--net", "--mount", "--pid", "--kill-child", "--mount-proc"]
        with (folder / "log").open("w") as log:
            options = {"cwd": folder, "env": {"PATH": PATH}, "stdout": log, "stderr": log}
            holder = subprocess.Popen([*namespaces, "sh", "-c", script], stdin=subprocess.PIPE, **options)
        self._holder = self._stack.enter_context(holder)
        wait_until(lambda: (folder / "docker.sock").exists() or holder.poll() is not None, 100)
        assert holder.poll() is None, (folder / "log").read_text()

    def close(self):
        self._stack.close()

    @contextlib.contextmanager
    def firewall_rule(self, chain, *rule):
        iptables = ["nsenter", f"--net=/proc/{self._holder.pid}/ns/net", needs("iptables")]
        subprocess.run([*iptables, "--insert", chain, *rule], check=True)
        try:
            yield
        finally:
            subprocess.run([*iptables, "--delete", chain, *rule], check=True)

    @functools.cached_property
    def docker(self):
        variables = {
            "PI_BRIDGE_ENGINE": "docker",
            "DOCKER_HOST": f"unix://{self.folder}/docker.sock",
            "DOCKER_CONFIG": f"{self.folder}/client",
            "DOCKER_BUILDKIT": "0",
        }
        return self._emptied(Engine(needs("docker"), variables, self._registry))

    @functools.cached_property
    def podman(self):
        folder, inside = self.folder, f"/proc/{self._holder.pid}/ns"
        settings = _settings(f'network_backend = "netavark"\nnetwork_config_dir = "{folder}/networks"')
        settings["CONTAINERS_CONF"] = (
            settings["CONTAINERS_CONF"].replace('netns = "none"', "").replace(f"{HOME}/run", "/run")
        )
        settings["CONTAINERS_STORAGE_CONF"] = (
            f'[storage]\ndriver = "overlay"\ngraphroot = "{folder}/podman"\nrunroot = "/run/store"\n'
        )
        settings["CONTAINERS_REGISTRIES_CONF"] += (
            f'[[registry]]\nlocation = "127.0.0.1:{registry.PORT}"\ninsecure = true\n'
        )
        for variable, text in settings.items():
            (folder / variable).write_text(text)
        enter = f"nsenter --net={inside}/net --mount={inside}/mnt --pid={inside}/pid_for_children"
        program = folder / "bin" / "podman"
        program.write_text(f'#!/bin/sh\nPATH={PATH} exec {enter} {needs("podman")} "$@"\n')
        program.chmod(0o755)
        variables = {"PI_BRIDGE_ENGINE": str(program), **{name: f"{folder}/{name}" for name in settings}}
        return self._emptied(Engine(str(program), variables, self._registry))

    def _emptied(self, engine):
        """Remove what an earlier run has left, or has pulled."""
        engine("system", "prune", "--force", "--volumes")
        if pulled := engine("images", "--quiet", "--filter", "label=name").split():
            engine("rmi", "--force", *pulled)
        engine.import_images(self._images)
        return engine

    def _take_folder(self, kind):
        for number in itertools.count():
            (folder := HOME / f"{kind}-{number}").mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(Timeout):
                self._stack.enter_context(FileLock(folder / "lock", timeout=0))
                return folder


def make_images_for(item):
    """Called before a test's clock starts. If it fails, so does the test's fixture, which then says why."""
    with contextlib.suppress(Exception, pytest.skip.Exception, pytest.fail.Exception):
        if {"podman", "lab", "small_docker", "engine", "networked"} & set(item.fixturenames):
            podman_variables()


@pytest.fixture(scope="session")
def lab():
    with contextlib.closing(Lab()) as lab:
        yield lab


@pytest.fixture
def podman(tmp_path_factory, monkeypatch):
    variables = podman_variables()
    shared = Engine(variables["PI_BRIDGE_ENGINE"], variables)
    with shared.chosen(tmp_path_factory.mktemp("state"), monkeypatch) as engine:
        yield engine


@pytest.fixture
def docker(lab, tmp_path_factory, monkeypatch):
    with lab.docker.chosen(tmp_path_factory.mktemp("state"), monkeypatch) as engine:
        yield engine


@pytest.fixture
def networked_podman(lab, tmp_path_factory, monkeypatch):
    with lab.podman.chosen(tmp_path_factory.mktemp("state"), monkeypatch) as engine:
        yield engine


@pytest.fixture
def small_docker(tmp_path_factory, monkeypatch):
    """`small_docker(megabytes)` starts a daemon for this test alone, whose disk has that size."""
    with contextlib.ExitStack() as stack:

        def start(megabytes):
            lab = stack.enter_context(contextlib.closing(Lab(megabytes)))
            return stack.enter_context(lab.docker.chosen(tmp_path_factory.mktemp("state"), monkeypatch))

        yield start


if __name__ == "__main__":
    for name, value in podman_variables().items():
        print(f"export {name}={shlex.quote(value)}")
