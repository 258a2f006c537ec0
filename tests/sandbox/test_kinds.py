"""The one suite of behaviour, on every kind of sandbox. Containers run it in tests/containers."""

import pytest

from pi_bridge import Bubblewrap, CommandPrefix, Host
from pi_bridge.sandbox._restricted import Landlock
from pi_bridge.testing import SandboxSuite
from tests.sandbox.services import Complete, Minimal
from tests.support import needs


class TestHost(SandboxSuite):
    sandbox = Host()


class TestBubblewrap(SandboxSuite):
    @pytest.fixture(autouse=True)
    def choose(self):
        needs("bwrap")
        self.sandbox = Bubblewrap()


@pytest.mark.usefixtures("landlock")
class TestLandlock(SandboxSuite):
    sandbox = Landlock()


class TestPrefix(SandboxSuite):
    @pytest.fixture(autouse=True)
    def choose(self, container):
        self.sandbox = CommandPrefix(container.prefix)


class TestMinimalRemote(SandboxSuite):
    @pytest.fixture(autouse=True)
    def choose(self, container):
        self.sandbox = Minimal(prefix=container.prefix)


class TestCompleteRemote(SandboxSuite):
    sandbox = Complete()
