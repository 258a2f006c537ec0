"""A sandbox's own network. What needs other hosts is in `other_hosts.py`, run in a network namespace."""

import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest

from pi_bridge import Bubblewrap, Confined
from pi_bridge.sandbox._network.rules import Destination, Rules, is_off_limits
from tests.support import ROOT, needs


def test_other_hosts(tmp_path):
    """In the namespace, 198.51.100.0/24 is served by the tests, and no route leads anywhere else."""
    (hosts := tmp_path / "hosts").write_text(
        "127.0.0.1 localhost home.example.org mirror.example.net\n"
        "198.51.100.1 example.com a.example.org\n198.51.100.2 other.example.net\n"
    )
    ip = needs("ip")
    network = (
        f"{ip} link set lo up; {ip} route add local 198.51.100.0/24 dev lo; mount --bind {hosts} /etc/hosts"
    )
    user = ["--user", "--map-root-user"] if os.geteuid() else []
    command = [needs("unshare"), *user, "--net", "--mount", "sh", "-ec", f'{network}; exec "$@"', "sh"]
    command += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    done = subprocess.run(
        [*command, Path(__file__).with_name("other_hosts.py")],
        cwd=ROOT,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr


def test_a_loopback_entry_is_forwarded_as_plain_tcp(agent):
    needs("bwrap")

    def echo():
        with named.accept()[0] as client:
            client.sendall(client.recv(100).upper())

    with socket.create_server(("127.0.0.1", 0)) as named, socket.create_server(("127.0.0.1", 0)) as other:
        threading.Thread(target=echo, daemon=True).start()
        port = named.getsockname()[1]
        session = agent(Bubblewrap(network=[f"localhost:{port}", f"127.0.0.1:{port}"]))
        assert session.exec(f"exec 5<>/dev/tcp/127.0.0.1/{port}; echo hi >&5; cat <&5").output == "HI\n"
        assert "refused" in session.exec(f"echo >/dev/tcp/127.0.0.1/{other.getsockname()[1]}").output


def test_this_machine_and_link_local_addresses_are_off_limits():
    own = [a.address for each in psutil.net_if_addrs().values() for a in each if a.family == socket.AF_INET]
    local = ["127.8.9.1", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "169.254.169.254", "::ffff:a9fe:a9fe"]
    assert all(map(is_off_limits, [*own, *local, "fe80::1%eth0", "fd00:ec2::254", "224.0.0.1"]))
    assert not any(map(is_off_limits, ["198.51.100.77", "2001:db8::77"]))


def test_what_an_entry_covers():
    rules = Rules(["Example.com.", "*.example.org", "db.example.net:5432"])
    allowed = ["example.com:80", "example.com:8443", "a.b.example.org:443", "db.example.net:5432"]
    refused = ["a.example.com:80", "example.org:80", "badexample.org:80", "db.example.net:80"]
    for name in allowed + refused:
        destination = Destination.parse(name)
        assert (rules.names(destination) or rules.matches(destination)) is (name in allowed), name


@pytest.mark.parametrize(
    "entry", ["", "https://example.com", "a b", "a.*", "example.com:0", "localhost", "[::1]"]
)
def test_a_wrong_entry_is_named(entry):
    with pytest.raises(ValueError, match=r"is not a host|needs a port"):
        Confined(network=[entry])


def test_one_host_is_not_taken_for_a_list():
    with pytest.raises(TypeError, match="a list of hosts"):
        Bubblewrap(network="example.com")
