"""An environment that tasks and sessions share. It outlives them and their workers."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import trio

from pi_bridge._core.spec import has_host_code, variables_of
from pi_bridge._core.supervisor import Managed, Supervisor
from pi_bridge._environment.environment import EnvironmentSpec
from pi_bridge._environment.store import KeyedFolder
from pi_bridge._environment.variables import host_variables
from pi_bridge._threads import off_loop
from pi_bridge.errors import SessionClosedError
from pi_bridge.types import EnvironmentOptions, ExecResult
from pi_bridge.types._settings import Settings, checked
from pi_bridge.types._snapshot import SnapshotHistory

T = TypeVar("T")


def own_spec(settings: Settings, secrets: set[str], *, private: bool) -> EnvironmentSpec:
    """The environment of a session or a task that was given none."""
    return EnvironmentSpec(
        cwd=settings.cwd,
        workspace=settings.workspace,
        sandbox=settings.sandbox,
        env=settings.env,
        inherit_env=settings.inherit_env,
        variables=variables_of(settings, secrets),
        secrets=settings.secrets,
        mask_secrets=settings.mask_secrets,
        skills=settings.skills,
        baseline=None,
        private=private,
        host_code=has_host_code(settings),
        resumed_diff=settings.resume.diff if isinstance(settings.resume, SnapshotHistory) else None,
    )


def spec_of(options: Mapping[str, Any], pool: Settings | None, secrets: set[str]) -> EnvironmentSpec:
    """The environment that a user asks for, on its own or with a pool's defaults."""
    given = checked(options, EnvironmentOptions)
    baseline, key = given.pop("baseline", True), given.pop("key", None)
    if pool:
        settings = attrs.evolve(pool, environment=None, resume=None).merged(given)
        spec = own_spec(settings, secrets, private=False)
        return attrs.evolve(spec, baseline=baseline, key=key)
    env, inherit_env = given.get("env", {}), given.get("inherit_env", True)
    return EnvironmentSpec(
        cwd=given.get("cwd") or Path.cwd(),
        workspace=given.get("workspace"),
        sandbox=given.get("sandbox"),
        env=env,
        inherit_env=inherit_env,
        variables=host_variables(env, inherit_env, lambda name, value: False),
        secrets=given.get("secrets", {}),
        mask_secrets=given.get("mask_secrets", True),
        skills=given.get("skills", ()),
        baseline=baseline,
        key=key,
    )


class ManagedEnvironment(Managed):
    """An open environment, with the tasks and sessions that use it.

    Closing it first closes those, and cancels the calls that are running in it.
    """

    def __init__(self, supervisor: Supervisor, spec: EnvironmentSpec, *, transient: bool = False) -> None:
        """A `transient` one closes when its last user leaves."""
        super().__init__(supervisor)
        self.environment = supervisor.new_environment(spec)
        self._discarding = False
        self.transient = transient
        self._users: set[Managed] = set()
        self._awaited: set[Managed] = set()
        self._calls: dict[trio.CancelScope, trio.Event] = {}
        self._token: trio.lowlevel.TrioToken | None = None

    async def open(self) -> None:
        self._register()
        self._token = trio.lowlevel.current_trio_token()
        try:
            await self.call(self.environment.open)
        except BaseException:
            await self.close()
            raise

    async def call(self, work: Callable[[], Awaitable[T]]) -> T:
        """Run `work`, or raise `SessionClosedError` if the environment closes meanwhile."""
        self._check_usable()
        scope = trio.CancelScope()
        over = self._calls[scope] = trio.Event()
        try:
            with scope:
                return await work()
        finally:
            del self._calls[scope]
            over.set()
        raise SessionClosedError("The environment is closed.")

    async def exec(
        self, command: str, timeout: float | None, env: object, cwd: object, user: object, service: object
    ) -> ExecResult:
        environment, variables = self.environment, checked({"env": env})["env"]
        if environment.backend_of(service) is environment.backend:
            variables = environment.variables(variables)
        return await environment.exec(command, timeout, variables, cwd, user, service)

    async def discard(self) -> None:
        may_be_paused = self.closing and not self._discarding
        self._discarding = True
        await self.close()
        # An earlier `close` has paused it, so the one above removed nothing.
        key = self.environment.spec.key
        if may_be_paused and key is not None:
            await off_loop((await KeyedFolder.claim(key)).remove)

    def join(self, user: Managed) -> None:
        if self._token is not trio.lowlevel.current_trio_token():
            raise ValueError("environment must come from the same API as its agent: trio's, or not trio's")
        self._check_usable()
        self._users.add(user)

    def forget(self, user: Managed) -> None:
        self._users.discard(user)

    async def leave(self, user: Managed) -> None:
        """Forget a user, and close a transient environment that has no other."""
        self.forget(user)
        # If `_shut_down` is waiting for this user, then waiting for the close here would never end.
        if self.transient and not self._users and user not in self._awaited:
            await self.close()

    def _check_usable(self) -> None:
        if self.closing:
            raise SessionClosedError("The environment is closed.")

    async def _shut_down(self) -> None:
        users = self._awaited = set(self._users)
        calls = dict(self._calls)
        for user in users:
            user.begin_close()
        for scope in calls:
            scope.cancel()
        for over in (*(user.closed for user in users), *calls.values()):
            await over.wait()
        await self.environment.close(discard=self._discarding)
