"""Several services from a compose file, on both engines."""

import os
import subprocess
import sys

import pytest

from pi_bridge import Container, Environment, SetupError, clean
from pi_bridge.errors import ImageError
from pi_bridge.sandbox._container import ownership
from tests.engines import BUSYBOX, DEBIAN, OUTSIDE
from tests.support import needs, wait_until

REACH_OUTSIDE = "timeout 5 nc {} {} -e true".format(*OUTSIDE)
SERVICES = f"""
services:
  main:
    depends_on:
      web: {{condition: service_healthy}}
      seed: {{condition: service_completed_successfully}}
    working_dir: /app
    environment: [OF_THE_HOST, "ALSO=${{OF_THE_HOST:-unset}}", "PRICE=$$5"]
    volumes: ["./site:/site", "./settings/a.conf:/etc/new/a.conf:ro", "./absent:/logs"]
    secrets: [token]
    mem_limit: 64m
  seed:
    image: {BUSYBOX}
    command: sh -c 'echo seeded >>/site/index.html'
    volumes: ["./site:/site"]
  web:
    build: {{context: ., dockerfile: web.Dockerfile, args: {{PORT: 8000}}}}
    container_name: fixed
    ports: ["8000:8000"]
    environment: {{KEY: "${{KEY}}"}}
    volumes: ["./site:/site:ro"]
    healthcheck: {{test: "nc 127.0.0.1 8000 -e true", interval: 200ms, retries: 300}}
secrets:
  token: {{file: settings/a.conf}}
"""


@pytest.fixture(autouse=True)
def compose():
    needs("docker-compose")


def compose_file(folder, text):
    (file := folder / "compose.yaml").write_text(text)
    return file


@pytest.mark.usefixtures("home")
def test_services_wait_for_each_other_pause_and_leave_nothing(networked, tmp_path, monkeypatch):
    monkeypatch.setenv("OF_THE_HOST", "secret")
    for name in ("task/site", "task/settings"):
        (tmp_path / name).mkdir(parents=True)
    folder = tmp_path / "task"
    (folder / "site/index.html").write_text("original\n")
    (folder / "settings/a.conf").write_text("setting\n")
    (folder / "web.Dockerfile").write_text(
        f"FROM {BUSYBOX}\nARG PORT\nENV PORT=$PORT\nCMD sleep 1; httpd -f -p $PORT -h /site\n"
    )
    key = 'a "b"\n$c \\n'
    sandbox = Container(BUSYBOX, compose=compose_file(folder, SERVICES), compose_variables={"KEY": key})
    with Environment(sandbox=sandbox, key="sample") as env:
        assert env.exec("wget -qO- web:8000 && wget -qO- fixed:8000").output == "original\nseeded\n" * 2
        assert env.exec('echo "$PWD,$OF_THE_HOST,$ALSO,$PRICE,$KEY"').output == "/app,,unset,$5,\n"
        assert env.exec("cat /etc/new/a.conf /run/secrets/token").output == "setting\n" * 2
        assert env.exec("touch /logs/x", user="nobody").exit_code == 0
        assert (env.resources.memory, env.resources.is_ceiling) == (64 * 2**20, False)
        assert env.exec('printf %s "$KEY" >/key; touch /site/x', service="web").exit_code == 1
        assert env.download("/key", service="web") == key.encode()
        with pytest.raises(ValueError, match="one of main, seed, web"):
            env.exec("true", service="db")
        env.exec("echo changed >>/site/index.html")
    assert networked.containers(running=True) == []
    with Environment(sandbox=sandbox, key="sample") as env:
        assert env.resumed
        assert env.exec("wget -qO- web:8000").output == "original\nseeded\nchanged\n"
        env.discard()
    assert networked.leftovers() == []
    assert (folder / "site/index.html").read_text() == "original\n"
    assert not (folder / "absent").exists()


def test_services_have_the_network_only_when_it_is_given(networked, tmp_path):
    text = f"services: {{main: {{image: {BUSYBOX}}}, side: {{image: {BUSYBOX}, command: httpd -f}}}}"
    file = compose_file(tmp_path, text)
    with (
        Environment(sandbox=Container(compose=file, network=True)) as usual,
        Environment(sandbox=Container(compose=file, dynamic_network=True)) as env,
    ):
        assert usual.exec(REACH_OUTSIDE).exit_code == 0
        assert env.exec(REACH_OUTSIDE).exit_code
        env.set_network(True)
        for service in ("main", "side"):
            assert env.exec(f"{REACH_OUTSIDE} && nc side 80 -e true", service=service).exit_code == 0


@pytest.mark.parametrize(
    ("engine_name", "service", "cause"),
    [
        ("docker", "command: sh -c 'echo no database; exit 3'", "side ended with status 3.*no database"),
        ("docker", "command: sleep 600", "side fails its health check. not yet"),
        ("networked_podman", "command: sleep 600", "side fails its health check"),
    ],
)
def test_a_service_that_fails_is_named_with_its_words(engine_name, service, cause, lab, request, tmp_path):
    engine = request.getfixturevalue(engine_name)
    check = "healthcheck: {test: 'echo not yet; exit 1', interval: 100ms, retries: 2}"
    text = (
        f"services:\n  side:\n    image: {BUSYBOX}\n    {service}\n    {check if 'sleep' in service else ''}"
    )
    with pytest.raises(ImageError, match=f"(?s){cause}"):
        Environment(sandbox=Container(BUSYBOX, compose=compose_file(tmp_path, text)))
    assert engine.leftovers() == []


@pytest.mark.parametrize("rule", ["FORWARD --jump DROP", "INPUT --protocol udp --dport 53 --jump REJECT"])
def test_a_firewall_that_parts_podmans_services_is_named(networked_podman, lab, tmp_path, rule):
    if "FORWARD" in rule and not os.path.exists("/proc/sys/net/bridge"):
        pytest.skip("this kernel does not filter what a bridge forwards")
    text = f"services: {{side: {{image: {BUSYBOX}, command: httpd -f}}}}"
    sandbox = Container(DEBIAN, compose=compose_file(tmp_path, text))
    with Environment(sandbox=sandbox) as env:
        assert env.exec(": </dev/tcp/side/80").exit_code == 0
    with (
        lab.firewall_rule(*rule.split()),
        pytest.raises(ImageError, match="main cannot reach side.*firewall"),
    ):
        Environment(sandbox=sandbox)
    assert networked_podman.leftovers() == []


def test_services_that_are_meant_to_be_apart_or_have_ended_need_not_answer(networked_podman, tmp_path):
    text = f"""
        services:
          apart: {{image: {BUSYBOX}, command: httpd -f, networks: [other]}}
          brief: {{image: {BUSYBOX}, command: "true"}}
          within: {{image: {BUSYBOX}, command: httpd -f, network_mode: "service:main"}}
        networks: {{other: }}"""
    with Environment(sandbox=Container(DEBIAN, compose=compose_file(tmp_path, text))) as env:
        assert env.exec("getent hosts apart || getent hosts brief").exit_code == 2


def test_closing_an_environment_spares_the_volumes_of_another(networked, tmp_path, caplog):
    text = f"services: {{main: {{image: {BUSYBOX}, volumes: [data:/data]}}}}\nvolumes: {{data: }}"
    other = f"{ownership.new_name()}_data"  # as one is before Compose has made its container
    networked("volume", "create", f"--label={ownership.OWNER_LABEL}={ownership.owner()}", other)
    Environment(sandbox=Container(compose=compose_file(tmp_path, text))).close()
    assert (networked.leftovers(), caplog.messages) == ([other], [])
    networked("volume", "rm", other)


@pytest.mark.usefixtures("home", "temp")
def test_a_kill_leaves_nothing_and_clean_removes_paused_services(networked, tmp_path):
    text = f"services: {{side: {{image: {BUSYBOX}, command: sleep 600, volumes: [data:/data]}}}}"
    text += "\nvolumes: {data: }"
    program = f"""if True:
        import sys
        from pi_bridge import Container, Environment
        sandbox = Container({BUSYBOX!r}, compose={str(compose_file(tmp_path, text))!r}, network=["a.invalid"])
        with Environment(sandbox=sandbox), Environment(sandbox=sandbox, key="sample"):
            print(flush=True)
            sys.stdin.read()"""
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        assert process.stdout.readline() == b"\n"
        assert len(networked.containers(running=True)) == 6
        process.kill()
    paused = 4  # two containers, a network and a volume
    wait_until(lambda: len(networked.leftovers()) == paused and not networked.containers(running=True), 60)
    wait_until(lambda: clean(paused=True) is not None and not networked.leftovers())


def test_what_reaches_this_machine_is_refused_by_its_key(tmp_path):
    (folder := tmp_path / "task").mkdir()
    (tmp_path / "private.env").write_text("KEY=secret")
    (folder / "link").symlink_to(tmp_path)
    (folder / "own.env").write_text("A=1")

    def refused(text, **options):
        return Container(BUSYBOX, compose=compose_file(folder, text), **options).unsupported()

    text = """
        services:
          main: {privileged: true, cap_add: [SYS_ADMIN], devices: [/dev/null], pid: host,
            volumes: [./link:/x]}
          b: {build: .., network_mode: host, security_opt: [seccomp=unconfined], secrets: [s],
            env_file: own.env}
          c: {image: c, networks: [theirs],
            deploy: {resources: {reservations: {devices: [capabilities: [gpu]]}}}}
        networks: {theirs: {external: true}}
        secrets: {s: {file: ../private.env}}"""
    keys = refused(text)
    assert keys == [
        "build",
        "cap_add",
        "devices",
        "gpus",
        "network_mode",
        "networks",
        "pid",
        "privileged",
        "secrets",
        "security_opt",
        "volumes",
    ]
    assert refused(text, compose_allow=set(keys) - {"gpus", "pid"}, gpus=1) == ["pid"]
    for mount in ("~/x:/x", "disguised:/x"):
        volumes = "volumes: {disguised: {driver_opts: {type: none, o: bind, device: /srv}}}"
        assert refused(f"services: {{main: {{volumes: ['{mount}']}}}}\n{volumes}") == ["volumes"]
    reading = """
        x-base: &base {env_file: [{path: link/private.env}]}
        include: [../other.yaml]
        services: {main: {<<: *base, label_file: "${FILE}", extends: {file: ../other.yaml, service: a}}}"""
    assert refused(reading) == ["env_file", "extends", "include", "label_file"]
    assert refused("services: {main: {scale: 2, privileged: false}}", compose_allow=["scale"]) == ["scale"]


def test_a_refused_or_malformed_file_starts_nothing_and_an_allowed_one_runs(docker, tmp_path):
    file = compose_file(tmp_path, "services: {main: {cap_add: [NET_ADMIN]}}")
    with pytest.raises(
        ImageError, match=r"more than containers of its own: cap_add.*compose_allow=\['cap_add'\]"
    ):
        Environment(sandbox=Container(BUSYBOX, compose=file))
    with Environment(sandbox=Container(BUSYBOX, compose=file, compose_allow=["cap_add"])) as env:
        assert env.exec("ip address add 192.0.2.9/32 dev lo").exit_code == 0
    for text, cause in [
        ("services: [", "expected"),
        ("services: {app: {image: a}}", "no service 'main'"),
        ("services: {main: {image: '${KEY:?give a key}'}}", "give a key"),
        ("a: &a [*a, *a]", "more than 100,000 values"),
    ]:
        with pytest.raises(ImageError, match=f"(?s)Cannot read .*compose.yaml.*{cause}"):
            Environment(sandbox=Container(compose=compose_file(tmp_path, text)))


def test_a_missing_compose_is_named(tmp_path, monkeypatch):
    for name in ("PATH", "DOCKER_CONFIG"):
        monkeypatch.setenv(name, str(tmp_path))
    with pytest.raises(SetupError, match="needs Docker Compose"):
        Container(BUSYBOX, compose=compose_file(tmp_path, "services: {}")).unsupported()
