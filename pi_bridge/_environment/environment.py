"""One environment: opened fresh or resumed, worked in, and then paused or removed."""

import logging
import os
import posixpath
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import msgspec
import trio

from pi_bridge._environment import transfer
from pi_bridge._environment.checkpoints import Checkpoints
from pi_bridge._environment.dotenv import dotenv_secrets
from pi_bridge._environment.output import BoundedOutput, TooMuchOutputError
from pi_bridge._environment.place import kept_to_copy, original_of, place_of, point_venvs
from pi_bridge._environment.scratch import Scratch
from pi_bridge._environment.store import KeyedFolder, State, note_removal
from pi_bridge._environment.tree import WorkTree
from pi_bridge._secrets import Masks, is_secret_variable
from pi_bridge._threads import off_loop
from pi_bridge._workspace.copy import WorkspaceCopy, create
from pi_bridge._workspace.files import remove, trying_to
from pi_bridge._workspace.spares import Spares
from pi_bridge._workspace.spec import Workspace
from pi_bridge.errors import ExecError, PiError, WorkspaceError
from pi_bridge.sandbox import Bubblewrap, Confined, Host, Sandbox
from pi_bridge.sandbox._backend import Backend, Context, Variables
from pi_bridge.sandbox._confined import from_record, to_record
from pi_bridge.sandbox._local.base import LocalSandbox, checked_network
from pi_bridge.sandbox._network.rules import explain
from pi_bridge.sandbox._processes.marks import Marks
from pi_bridge.types import ExecResult
from pi_bridge.types import _checks as check

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


@attrs.frozen(kw_only=True, repr=False)
class EnvironmentSpec:
    cwd: Path
    workspace: Workspace | None
    sandbox: Sandbox | None
    """`None` confines a workspace, and not the user's own folder."""
    env: Variables
    inherit_env: bool
    variables: Mapping[str, str]
    """The host's inherited variables, with `env` on top and keys withheld."""
    secrets: Mapping[str, str]
    """Those that the user has named. `env` has them too."""
    mask_secrets: bool
    skills: Sequence[Path]
    baseline: bool | None
    """`None` takes one only of a workspace, or of a repository that the sandbox brings."""
    key: str | None = None
    private: bool = False
    """Whether it serves one session only, and its processes end when that leaves its worker."""
    host_code: bool = False
    """Whether its agent has tools that run on the host, to which it could pass a path."""
    resumed_diff: str | None = None
    """The work of a snapshot, which fresh files get on top of their baseline."""

    @property
    def owns_files(self) -> bool:
        """Whether its working files go with it, unless it has a key."""
        return self.workspace is not None or bool(self.sandbox and self.sandbox.has_own_files)


class LiveEnvironment:
    backend: Backend
    tree: WorkTree
    checkpoints: Checkpoints

    def __init__(
        self,
        spec: EnvironmentSpec,
        scratch: Scratch,
        spawn: Callable[[Callable[[], Awaitable[object]]], None],
        asyncio_loop: "AbstractEventLoop | None",
    ) -> None:
        self.spec, self.spawn = spec, spawn
        self.id = os.urandom(8).hex()
        """Names its files: it stays through a pause, and changes when they are made afresh."""
        self.resumed = False
        self.sandbox = spec.sandbox or (Confined() if spec.workspace else Host())
        """What confines it, once it is open: the kind that was chosen, or that it was paused in."""
        self.masks = Masks()
        """Its own secrets, and those of each session that has worked in it."""
        self._scratch, self._asyncio_loop = scratch, asyncio_loop
        self._mark: int | None = None
        self._kept: KeyedFolder | None = None
        self._folder: Path | None = None
        self._until_removed = ExitStack()
        self._copy: WorkspaceCopy | None = None
        self._started: Backend | None = None
        self._tree: WorkTree | None = None
        self._checkpoints: Checkpoints | None = None

    @property
    def host_cwd(self) -> Path:
        """Its folder on this machine: the working folder, or the one from which that was filled."""
        return self.backend.context.cwd

    async def open(self) -> None:
        """Resume the paused environment of its key, or make a new one. Call `close` even if this fails."""
        self._scratch.acquire()
        self._mark = self._scratch.marks.take()
        if self.spec.key is not None:
            self._kept = await KeyedFolder.claim(self.spec.key)
            if await self._resume(self._kept):
                return
            await off_loop(self._kept.clear)
            self._note(None)
        else:
            self._folder = self._scratch.new_folder()
        await self._create()

    async def close(self, *, discard: bool = False) -> None:
        """End its processes. Its files stay only if it has a key and a baseline, and is not discarded."""
        mark = self._mark
        if mark is None:
            return
        self._mark = None
        with trio.CancelScope(shield=True):
            try:
                keep = not discard and self._is_resumable()
                if not keep:
                    await self._bring_back()
                await self._stop(keep=keep)
                if not keep and self._copy and self.spec.workspace and self.spec.workspace.keep:
                    with suppress(WorkspaceError):  # from now on, it is used on the host
                        await self._point_venvs(self._copy.path)
                if keep and self._kept:
                    self._kept.release()
                elif self._kept or self._folder:
                    # Finished work stands, even if its folder will not go.
                    with suppress(OSError, RecursionError, WorkspaceError):
                        await off_loop(self._remove)
            finally:
                self._until_removed.close()
                self._scratch.marks.give_back(mark)
                self._scratch.release()

    async def exec(
        self,
        command: str,
        timeout: float | None,
        variables: Variables,
        cwd: object = None,
        user: object = None,
        service: object = None,
    ) -> ExecResult:
        if "\0" in check.words("command", command):
            raise ValueError("command must not contain NUL")
        backend = self.backend_of(service)
        folder = backend.cwd
        execute = partial(
            backend.execute,
            variables=variables,
            cwd=folder if cwd is None else posixpath.join(folder, transfer.checked_path(cwd)),
            user=self._user(user),
            timeout=check.optional(check.positive)("timeout", timeout),
        )
        output = BoundedOutput()
        try:
            exit_code = await execute(command, output.write)
        except TooMuchOutputError as error:
            return ExecResult(None, f"{output}\n{error}")
        refused = self.take_refused()
        note = explain(refused) if exit_code != 0 else ""  # the output of a success may be data
        return ExecResult(exit_code, f"{output}{note}", timed_out=exit_code is None)

    def backend_of(self, service: object) -> Backend:
        return self.backend if service is None else self.backend.service(check.words("service", service))

    async def set_network(self, network: bool | Iterable[str]) -> None:
        await self.backend.set_network(checked_network(network))

    async def mcp_servers(self, servers: object) -> dict[str, Any]:
        return await self.backend.mcp_servers(servers, self.variables({}))

    def take_refused(self) -> list[str]:
        """The hosts that its sandbox has refused since this was last asked."""
        refused = list(dict.fromkeys(self.backend.refused))
        self.backend.refused.clear()
        return refused

    async def use_host_path(self) -> None:
        """Work at the copy's own path from now on, so that no code on the host is led to the original."""
        backend = self.backend
        if backend.host_folder == self.host_cwd and backend.cwd != str(self.host_cwd):
            backend.cwd = str(self.host_cwd)
            await self._point_venvs(self.host_cwd)
            if self._is_resumable():
                self._note(self.host_cwd)

    def variables(self, more: Variables) -> Variables:
        """Its own variables, with these on top."""
        return {**self.variables_from(self.spec.env, self.spec.variables), **more}

    def variables_from(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        """A command's variables, from those that the user named and the host's with them on top."""
        if self.sandbox.confines:
            unnamed = {
                name for name in {*inherited, *self.spec.variables} - named.keys() if is_secret_variable(name)
            }
            inherited = {name: value for name, value in inherited.items() if name not in unnamed}
            # A prefix may pass on the variables that it was started with.
            named = named if self.sandbox.has_own_files else {**dict.fromkeys(unnamed), **named}
        variables = self.backend.variables(named, inherited)
        if self.spec.workspace and self.backend.cwd == str(self.host_cwd):
            return kept_to_copy(variables, self.host_cwd, self.backend.context.original)
        return variables

    async def upload(self, files: object, user: object) -> None:
        created = await transfer.upload(self.backend, transfer.checked_files(files), self._user(user))
        await self.checkpoints.note_uploads(created)

    async def download(self, path: object, user: object, service: object = None) -> bytes:
        return await transfer.download(
            self.backend_of(service), transfer.checked_path(path), self._user(user)
        )

    async def download_folder(self, path: object, target: Path, user: object, service: object = None) -> None:
        backend = self.backend_of(service)
        await transfer.download_folder(backend, transfer.checked_path(path), target, self._user(user))

    async def set_baseline(self, *, untouched: bool = False) -> None:
        await self.tree.mark(untouched=untouched)
        self._note(self.host_cwd)
        await self._find_secrets()  # a set-up may have written some

    async def _find_secrets(self) -> None:
        context = self.backend.context
        self.masks.learn(self.spec.secrets, self.spec.env)
        copy, own = (context.cwd, context.original) if context.fresh else (None, context.cwd)
        if self.spec.mask_secrets:
            for name, value in await off_loop(partial(dotenv_secrets, own, copy)):
                self.masks.add(name, value)

    def _user(self, user: object) -> str | None:
        if user is None:
            return None
        name = check.text("user", str(user) if isinstance(user, int) else user)
        if not self.backend.has_users:
            raise ValueError("user needs an environment with users of its own, such as a Container")
        return name

    async def _create(self) -> None:
        self.sandbox = await _choose(self.sandbox)
        workspace = self.spec.workspace
        if workspace:
            own_folder = self._kept.folder if self._kept else self._folder
            parent = None if workspace.keep else own_folder
            if self._kept and self._spares and workspace.dir:
                self._scratch.make_folder()  # spares wait there
            self._copy = await off_loop(partial(create, workspace, parent, self._spares))
        cwd = self._copy.path if self._copy else self.spec.cwd
        await self._start(cwd, place_of(workspace) if workspace else cwd)
        if self._copy and not self.backend.host_folder:
            await self.tree.fill(self._copy.path)
        wanted = self.spec.baseline
        if wanted or (wanted is None and self.spec.owns_files):
            try:
                # At its host path, its virtual environments have been rewritten.
                await self.set_baseline(untouched=self.backend.cwd != str(cwd))
            except WorkspaceError:
                # The user's own folder may be too large for one, which matters only to `diff`.
                if workspace or self._kept:
                    raise
        if self.spec.resumed_diff and self.spec.owns_files:
            try:
                await self.tree.apply(self.spec.resumed_diff)
            except WorkspaceError as error:
                advice = 'Give the workspace that it began in, or set the snapshot\'s "diff" to None.'
                error.args = (f"resume: the snapshot's changes do not fit these files. {error}\n{advice}",)
                raise

    async def _resume(self, kept: KeyedFolder) -> bool:
        state = kept.read()
        if state and state.marks:  # the last owner's reaper may not have come to them yet
            await Marks.restore(*state.marks).sweep(state.marks[1:])
        if not state or not state.cwd or not Path(state.cwd).is_dir():
            return False
        fresh_id, fresh_sandbox, self.id = self.id, self.sandbox, state.id
        self.sandbox = await _choose(self.spec.sandbox or from_record(state.sandbox))
        kept.write(msgspec.structs.replace(state, marks=self._marks))
        self.resumed = True
        try:
            await self._start(Path(state.cwd), Path(state.inside or state.cwd))
            await self.tree.load()
        except WorkspaceError:
            await self._stop(keep=False)
            self.resumed, self.id, self.sandbox = False, fresh_id, fresh_sandbox
        else:
            await self.checkpoints.migrate()
        return self.resumed

    async def _point_venvs(self, cwd: Path) -> None:
        """Point a copy's virtual environments at it, or at its host path they would run the original."""
        original = original_of(self.spec.workspace) if self.spec.workspace else None
        if original:
            with trying_to(f"point the virtual environments of {cwd} at it"):
                await off_loop(partial(point_venvs, cwd, original))

    async def _start(self, cwd: Path, inside: Path) -> None:
        spec, kept = self.spec, self._kept
        folder = kept.folder if kept else self._folder
        assert folder and self._mark is not None
        context = Context(
            cwd=cwd,
            fresh=spec.workspace is not None,
            original=original_of(spec.workspace) if spec.workspace else None,
            inside=cwd if spec.host_code else inside,
            folder=folder,
            kept=kept is not None,
            resumed=self.resumed,
            env=spec.env,
            variables=spec.variables,
            skills=spec.skills,
            marks=self._scratch.marks,
            mark=self._mark,
            spawn=self.spawn,
            asyncio_loop=self._asyncio_loop,
            on_removal=partial(note_removal, folder),
            until_removed=self._until_removed,
        )
        self.backend = self._started = self.sandbox._backend(context)
        await self.backend.start()
        await self._find_secrets()
        if self.backend.cwd == str(cwd) and self.backend.host_folder:
            await self._point_venvs(cwd)
        self.tree = self._tree = WorkTree(
            self.backend, self._copy, kept.folder / "baseline" if kept else None
        )
        self.checkpoints = self._checkpoints = Checkpoints(self.backend)

    async def _bring_back(self) -> None:
        """Download the work into a workspace that is to be kept, if it was done in a copy elsewhere."""
        if self._tree and self.spec.workspace and self.spec.workspace.keep and not self.backend.host_folder:
            draft = self.host_cwd.with_name(f"{self.host_cwd.name}.new")
            try:
                await transfer.download_folder(self.backend, ".", draft, None)
                await off_loop(partial(remove, self.host_cwd))
                draft.rename(self.host_cwd)
            except (PiError, OSError) as error:
                logging.getLogger("pi_bridge").warning(
                    "%s lacks the agent's changes: %s", self.host_cwd, error
                )

    async def _stop(self, *, keep: bool) -> None:
        started, tree, self._started, self._tree = self._started, self._tree, None, None
        if started:
            with suppress(ExecError):
                await started.stop(keep=keep)
        if tree:
            tree.close()
        if self._checkpoints:
            self._checkpoints.close()

    def _note(self, cwd: Path | None) -> None:
        """Store the state from which another process resumes. Without `cwd`, there is nothing to resume."""
        if self._kept and self.spec.key is not None:
            state = State(self.spec.key, id=self.id, marks=self._marks)
            if cwd:
                state.cwd, state.inside, state.sandbox = str(cwd), self.backend.cwd, to_record(self.sandbox)
            self._kept.write(state)

    @property
    def _marks(self) -> tuple[str, int]:
        return self._scratch.marks.method, self._mark or 0

    @property
    def _spares(self) -> Spares | None:
        """The pool's spare files, if this environment may take and leave some.

        A copy hands files on only if it is removed, and only where no process can outlive it.
        """
        is_removed = self.spec.workspace and not self.spec.workspace.keep
        return self._scratch.spares if is_removed and isinstance(self.sandbox, Bubblewrap) else None

    def _is_resumable(self) -> bool:
        try:
            state = self._kept.read() if self._kept else None
            return bool(state and state.cwd)
        except (OSError, WorkspaceError):  # in doubt, nothing is removed
            return True

    def _remove(self) -> None:
        with self._until_removed:
            if self._copy:
                if self._copy.ignored and self._spares:
                    with suppress(OSError):  # the next copy then gets its own from the source
                        self._spares.keep(self._copy.ignored, self._copy.path)
                self._copy.remove()
            if self._kept:
                self._kept.remove(stopped=True)
            elif self._folder:
                remove(self._folder)


async def _choose(sandbox: Sandbox) -> Sandbox:
    """The kind that this stands for. A local one is tried out first, which may take a download."""
    if not isinstance(sandbox, LocalSandbox):
        return sandbox
    return await trio.to_thread.run_sync(sandbox._chosen, abandon_on_cancel=True)
