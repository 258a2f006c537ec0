"""Batches on Docker's own daemon: images that are pulled, and a disk that runs short."""

import subprocess

import pytest

from pi_bridge import Container, Environment, SetupError, batch
from pi_bridge.sandbox._container import images
from pi_bridge.sandbox._container.store import ImageStore, wanted_by
from tests.batch.harbor_tasks import passes_if, write_task
from tests.batch.support import command_for, count_lines, run_commands
from tests.engines import BUSYBOX
from tests.support import wait_until

MIB = 2**20


def row(name, image, prompt="touch /tmp/done", **fields):
    return {"id": name, "prompt": prompt, "container": image, "check": "test -f /tmp/done", **fields}


def run(rows, tmp_path, model, **options):
    return batch.run(rows, tmp_path / "out", model.provider, model.model, **options)


def names(engine):
    return set(engine("images", "--format", "{{.Repository}}").split())


def run_across_a_kill(docker, model, tmp_path, count):
    """Run so many tasks, each with an image of 8 MiB of its own, with default settings."""
    rows = [row(f"t{number}", docker.registry.add(f"t{number}", 8 * MIB)) for number in range(count)]
    docker("pull", own := rows[1]["container"])
    # Of this one, the user has the image and the run brings only another name.
    docker("pull", rows[2]["container"])
    digest = docker("inspect", "--format={{index .RepoDigests 0}}", rows[2]["container"])
    docker("rmi", rows[2]["container"])
    docker("pull", digest)

    command = command_for(rows, tmp_path / "out", model)
    with subprocess.Popen(command) as killed:
        wait_until(lambda: count_lines(tmp_path / "out" / "results.jsonl") >= 3 or killed.poll(), 300)
        killed.kill()
    ran = subprocess.run(command, capture_output=True, text=True)
    done = batch.load(tmp_path / "out")
    assert ([record.passed for record in done.results], done.errors) == ([True] * count, []), ran.stderr
    assert "short of room" in ran.stderr
    assert docker("inspect", own, digest)


def test_images_that_do_not_fit_all_run_and_the_users_own_stay(small_docker, scripted, tmp_path):
    run_across_a_kill(small_docker(56), scripted(run_commands), tmp_path, 8)


def test_the_next_image_comes_while_an_agent_works_and_stays_if_there_is_room(docker, scripted, tmp_path):
    first, second = (docker.registry.add(name) for name in ("first", "second"))

    def script(request):
        wait_until(lambda: second in names(docker))
        return run_commands(request)

    done = run([row("a", first), row("b", second)], tmp_path, scripted(script), samples=2, concurrency=1)
    in_order = sorted(done.results, key=lambda record: (record.finished_at, record.key))
    assert [(record.id, record.passed) for record in in_order] == [("a", True)] * 2 + [("b", True)] * 2
    assert {first, second} <= names(docker)


def test_an_image_larger_than_the_others_gets_all_the_room_or_is_an_error(small_docker, scripted, tmp_path):
    docker = small_docker(64)
    sizes = {"a": 7, "b": 7, "c": 7, "large": 24, "huge": 70, "last": 1}
    rows = [row(name, docker.registry.add(name, size * MIB)) for name, size in sizes.items()]
    done = run(rows, tmp_path, scripted(run_commands), concurrency=1)
    assert [(record.id, record.stop_reason) for record in done.errors] == [("huge", "disk_full")]
    assert {record.id: record.passed for record in done.results} == dict.fromkeys(
        sizes.keys() - {"huge"}, True
    )
    assert names(docker) == {BUSYBOX}


def test_a_fetch_gives_way_to_a_working_sample(small_docker, scripted, tmp_path, monkeypatch):
    docker = small_docker(96)
    monkeypatch.setattr("pi_bridge.batch._runner.images._LEAST_MARGIN", 72 * MIB)
    small, large = docker.registry.add("small"), docker.registry.add("large", 32 * MIB)
    docker.registry.throttle("large", 4 * MIB)

    def script(request):
        if request.turn == 0 and request.prompt == work:
            docker.registry.throttle("large", 30 * MIB)
            wait_until(lambda: not docker.registry.is_throttled("large"))
        return run_commands(request)

    work = "head -c 70000000 /dev/zero >/mine && touch /tmp/done"
    done = run([row("works", small, work), row("next", large)], tmp_path, scripted(script), concurrency=1)
    assert ([record.passed for record in done.results], done.errors) == ([True, True], [])


def test_a_full_store_is_the_machines_error_unless_the_agent_filled_it(small_docker, scripted, tmp_path):
    small_docker(32)
    nearly_fill = "cat /dev/zero >/big; truncate -s -2M /big"
    rows = [  # BusyBox tells new files by whole seconds
        row("fills", BUSYBOX, "sleep 1; cat /dev/zero >/mine"),
        row("tidies", BUSYBOX, "sleep 1; cat /dev/zero >/mine\nrm /mine"),
        row("suffers", BUSYBOX, "head -c 3000000 /dev/zero >/mine && touch /tmp/done\nrm /mine")
        | {"setup": f"{nearly_fill}; sleep 1"},
    ]
    done = run(rows, tmp_path, scripted(run_commands), concurrency=1)
    assert [(record.id, record.passed) for record in done.results] == [("fills", False), ("tidies", False)]
    assert [(record.id, record.stop_reason) for record in done.errors] == [("suffers", "disk_full")]


def test_a_lasting_rate_limit_stops_the_run_and_names_the_login(docker, scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "RATE_LIMIT_SECONDS", 0)
    rows = [row(name, docker.registry.add(name)) for name in ("limited", "also-limited")]
    for each in rows:
        docker.registry.limit(each["id"])
    with pytest.raises((SetupError, batch.RunStoppedError), match="docker login"):
        run(rows, tmp_path, model := scripted(run_commands), concurrency=1)
    assert not model.requests


def test_a_row_names_its_platform(docker, scripted, tmp_path):
    foreign = {"image": docker.registry.add("foreign", architecture="s390x"), "platform": "linux/s390x"}
    assert run([row("a", foreign)], tmp_path, scripted(run_commands)).results[0].passed


def test_no_agent_is_paid_if_the_verifiers_image_is_missing(docker, scripted, tmp_path):
    toml = f'[environment]\ndocker_image = "{BUSYBOX}"\n[verifier]\nenvironment_mode = "separate"\n'
    toml += '[verifier.environment]\ndocker_image = "127.0.0.1:5000/absent"'
    write_task(tmp_path / "tasks" / "a", toml, {"tests/test.sh": passes_if("true")})
    [error] = run(tmp_path / "tasks", tmp_path, model := scripted(run_commands)).errors
    assert "Cannot pull the image 127.0.0.1:5000/absent" in error.error and not model.requests


def test_podman_measures_and_removes_too_but_not_under_a_container(networked_podman):
    container, store = Container(networked_podman.registry.add("once")), ImageStore(None)
    [wanted] = wanted_by([container])
    store.fetch([wanted])
    assert store.room(wanted.engine).free > MIB
    with Environment(sandbox=container):
        assert not store.remove_one(wanted.engine, keep=[])
    assert store.remove_one(wanted.engine, keep=[])
    assert store.missing([wanted]) == [wanted]
