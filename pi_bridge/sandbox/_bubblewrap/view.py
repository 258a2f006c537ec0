"""The file system as a Bubblewrap sandbox shows it.

The root starts empty. Each rule is about one path, free of links, and the deepest rule above a file decides.
"""

import functools
import hashlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from pi_bridge._runtime.store import find_home
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._backend import Context
from pi_bridge.sandbox._local.base import LocalSandbox
from pi_bridge.sandbox._local.paths import (
    Route,
    agents_link,
    check_shown,
    is_within,
    parents,
    repository_of_worktree,
    resolved,
    root_only_settings,
    trace,
)
from pi_bridge.sandbox._local.visible import SYSTEM, Visible

# "tmp" and "home" are the environment's own folders of those names.
Rule = Literal["read", "write", "overlay", "hide", "tmp", "home", "proc", "dev"]

_SHOWN = ("read", "write", "overlay")
_ROOT, _TMP, _VAR_TMP = Path("/"), Path("/tmp"), Path("/var/tmp")
_PRIVATE = (Path("/run"), Path("/home"), Path("/root"))
_PROCESSORS = Path("/sys/devices/system/cpu")
_RESOLVER = Path("/etc/resolv.conf")  # often a link into /run


class View:
    def __init__(self, context: Context, options: LocalSandbox, visible: Visible, *, overlays: bool) -> None:
        self.layers: dict[Path, Path] = {}
        """For each toolchain with an overlay, the folder on the host that takes what is written there."""
        self._rules: dict[Path, Rule] = {_ROOT: "hide", Path("/proc"): "proc", Path("/dev"): "dev"}
        self._sources: dict[Path, Path] = {}
        """What is shown at a path, where that is not the host's file of the same name."""
        self._links: dict[Path, str] = {}
        self._folder, self._cwd = resolved(context.folder), resolved(context.cwd)
        self._writable = [self._cwd, *map(resolved, options.write)]
        self._system_route = visible.route
        self._temp = visible.route(Path(tempfile.gettempdir())).real

        # Of two rules for one path, the later one holds.
        self._hide_private_places()
        self.home = self._replace_home()
        for path in (*SYSTEM, _PROCESSORS):
            if os.path.exists(path):
                self._bring_into_sight(visible.route(path))
        if options.network is True and _RESOLVER.exists():
            self._bring_into_sight(trace(_RESOLVER))
        self._show_programs(visible, context, overlays)
        self._show_named(context, options)
        self.place = self._place_copy(context)
        """The second path at which the working folder stands, if any."""
        for path in options.hide:
            self._hide(path, context.original)
        self._replace_settings(visible.settings)
        for folder in (self._cwd, self.place or self._cwd):
            self._seal_above(folder)

    def prepare(self) -> list[str]:
        """Make on the host what the mounts need, and return them as bwrap's arguments."""
        mounts: list[str | Path] = []
        sealed: list[Path] = [_ROOT] if self._rules[_ROOT] == "hide" else []
        for path, rule in sorted((self._pins() | self._rules).items(), key=lambda item: item[0].parts):
            mount = self._mount(path, rule)
            if mount:
                self._clear_way_to(path)
                mounts += [*mount, path]
                sealed += [path] if mount == ["--tmpfs"] else []
        for link, target in self._links.items():
            if self._rule_above(link) not in _SHOWN and link not in self._rules:
                self._clear_way_to(link)
                mounts += ["--symlink", target, link]
        for path in sealed:
            mounts += ["--remount-ro", path]
        return [str(word) for word in mounts]

    def _mount(self, path: Path, rule: Rule) -> list[str | Path]:
        """The arguments for a rule, up to the path inside. None are needed where it holds already."""
        above = self._rule_above(path)
        match rule:
            case "read" if above == "read" and path not in self._sources:
                return []
            case "read" | "write":
                return ["--ro-bind" if rule == "read" else "--bind", self._on_host(path)]
            case "overlay":
                layer = self.layers[path] = self._folder / "layers" / _digest(path)
                work = self._folder / f"work-{layer.name}"
                for folder in (layer, work):
                    folder.mkdir(parents=True, exist_ok=True)
                return ["--overlay-src", path, "--overlay", layer, work]
            case "tmp" | "home":
                return ["--bind", self._folder / rule]
            case "proc" | "dev":
                return [f"--{rule}"]
        if path == _ROOT or not self._needs_cover(path, above):
            return []
        return ["--tmpfs"] if os.path.isdir(self._on_host(path)) else ["--ro-bind", os.devnull]

    def _clear_way_to(self, path: Path) -> None:
        """Remove the links on the way to a mount point, which bwrap before 0.12 follows out of the sandbox.

        An agent can leave such a link before a pause. None of its processes runs now, to put it back.
        """
        top = self._mount_above(path)
        rule = self._rules[top]
        if rule not in ("tmp", "home", "overlay", "write"):
            return
        step = {"overlay": self.layers.get(top), "write": self._on_host(top)}.get(rule) or self._folder / rule
        for name in path.parts[len(top.parts) :]:
            step /= name
            if step.is_symlink():
                if rule == "write":
                    raise SetupError(f"sandbox: {path} cannot be shown inside, because {step} is a link.")
                step.unlink()

    def _show_programs(self, visible: Visible, context: Context, overlays: bool) -> None:
        """Show the toolchains, in an overlay where an install would succeed outside."""
        above_mounts = _above_mounts(Path("/proc/self/mounts").read_bytes())
        routes = {path: visible.route(path) for path in (*visible.toolchains, *visible.files)}
        for path, route in sorted(routes.items(), key=lambda item: item[1].real.parts):
            real = route.real
            if self._is_writable(real) or route.link_in(self._writable) or _copy_has(context, real):
                continue
            if self._rules.get(real, "read") != "read" or is_within(self._temp, real):
                continue
            self._links.update(route.links)
            if self._rule_above(real) == "overlay":
                continue
            # The kernel takes no layer that has a mount in it, or that holds another layer.
            can_overlay = overlays and real not in above_mounts and real not in parents(self._folder)
            takes_installs = path in visible.toolchains and os.access(real, os.W_OK)
            self._rules[real] = "overlay" if can_overlay and takes_installs else "read"

    def _show_named(self, context: Context, options: LocalSandbox) -> None:
        for path in context.skills:
            # The session's own folders are in sight already, and a link there is the agent's word.
            if not (
                agents_link(path, self._writable)
                or self._is_writable(resolved(path))
                or _copy_has(context, path)
            ):
                self._show(path.parent if path.name == "SKILL.md" else path, "read")
        for path in options.read:
            self._show(path, "read")
            self._show_interpreter(path)
        for path in options.write:
            self._show(path, "write")
        rule: Rule = "read" if self._cwd in map(resolved, options.read) else "write"
        self._show(context.cwd, rule)
        repository = None if context.fresh else repository_of_worktree(self._cwd)
        if repository:
            self._rules.setdefault(repository, rule)

    def _place_copy(self, context: Context) -> Path | None:
        """Show a copy at its original's path too, or at the fixed one, unless something else needs that."""
        wanted = context.original if context.inside == context.cwd else context.inside
        if wanted is None:
            return None
        route = trace(wanted)
        place = route.real
        needed = [self._cwd, self._system_route(self.home).real, _TMP, *SYSTEM]
        if wanted != context.original:  # what is shown beneath the fixed path would be strange in the copy
            needed += [path for path, rule in self._rules.items() if rule != "hide"]
        is_taken = any(is_within(path, place) for path in needed)
        if is_taken or (self._rule_above(place) in _SHOWN and not place.is_dir()):
            return None
        self._add(route, "write")
        self._sources[place] = self._cwd
        return place

    def _hide(self, given: Path, original: Path | None) -> None:
        """Hide a path. What is hidden of an original is hidden of its copy, at both of the copy's paths."""
        path = resolved(self._cwd / given)
        if path == self._cwd:
            raise SetupError(
                f"sandbox: {path} is both the working folder and hidden. Work in another folder."
            )
        paths = [path]
        if self.place and path.is_relative_to(self.place):
            if path == self.place or not original:
                return
            paths = [resolved(self._cwd / path.relative_to(self.place))]
        if self.place and self._cwd in parents(paths[0]):
            paths.append(self.place / paths[0].relative_to(self._cwd))
        for each in paths:
            if each != self._cwd and self._rules.get(each) not in ("tmp", "home"):
                self._rules[each] = "hide"

    def _replace_settings(self, settings: Mapping[Path, bytes]) -> None:
        """Show the settings that come into sight with a system or a toolchain without their credentials."""
        for path, content in settings.items():
            route = self._system_route(path)
            real = route.real
            above = self._rule_above(real)
            is_in_sight = above in ("read", "overlay")
            if real in self._rules or above in ("write", "home") or (is_in_sight and _holds(real, content)):
                continue
            stand_in = self._sources[real] = self._folder / "ours" / _digest(real)
            stand_in.write_bytes(content)
            self._add(route, "read")

    def _hide_private_places(self) -> None:
        """Hide the places that stay out of sight even when a folder above them is shown."""
        secrets = root_only_settings() if os.geteuid() == 0 else ()
        for path in (*_PRIVATE, find_home(), self._temp):
            self._rules[self._system_route(path).real] = "hide"
        self._rules.update(dict.fromkeys(secrets, "hide"))
        for folder in (_TMP, _VAR_TMP):
            if os.path.isdir(folder):
                self._add(self._system_route(folder), "tmp")

    def _replace_home(self) -> Path:
        home = Path(os.path.expanduser("~"))
        if not home.is_absolute() or not os.path.isdir(home):
            return _TMP
        route = self._system_route(home)
        if route.real in (_ROOT, self._system_route(_TMP).real):
            return _TMP
        self._add(route, "home")
        return home

    def _show(self, path: Path, rule: Rule) -> None:
        check_shown(path, self._writable)
        self._add(trace(path), rule)

    def _show_interpreter(self, venv: Path) -> None:
        """Show the Python of a virtual environment.

        A virtual environment only links to its Python, which pyenv and uv keep in the home folder.
        """
        python = venv / "bin" / "python"
        if not (os.path.isfile(venv / "pyvenv.cfg") and os.path.isfile(python)):
            return
        prefix = resolved(python).parent.parent
        for path in (python, *prefix.glob("lib*")):
            self._bring_into_sight(trace(path))

    def _bring_into_sight(self, route: Route) -> None:
        if self._rule_above(route.real) in _SHOWN:
            self._links.update(route.links)
        else:
            self._add(route, "read")

    def _add(self, route: Route, rule: Rule) -> None:
        self._rules[route.real] = rule
        self._links.update(route.links)

    def _seal_above(self, cwd: Path) -> None:
        """Make a write beside the working folder fail, or it would land in a private folder and vanish."""
        if self._rule_above(cwd) in ("tmp", "home"):
            self._rules.setdefault(cwd.parent, "hide")

    def _pins(self) -> dict[Path, Rule]:
        """Return rules that make a mount point of each writable folder above a protected path.

        Mount points cannot be renamed, so no agent moves a file out from under a later session's rule.
        """
        tops = [path for path, rule in self._rules.items() if rule == "write"]
        guarded = (
            path
            for path, rule in self._rules.items()
            if rule != "write" and any(is_within(path, top) for top in tops) and self._exists(path)
        )
        folders = {folder for path in guarded for folder in parents(path)}
        return {each: "write" for each in folders if self._rule_above(each) == "write" and self._exists(each)}

    def _needs_cover(self, path: Path, above: Rule) -> bool:
        if above in _SHOWN:
            return self._exists(path)
        if above == "hide":
            return False
        # In a private folder, only the way to a mount needs one, so that a write there fails.
        return any(rule != "hide" and is_within(other, path) for other, rule in self._rules.items())

    def _mount_above(self, path: Path) -> Path:
        for folder in parents(path):
            if folder in self._rules:
                return folder
        return _ROOT

    def _rule_above(self, path: Path) -> Rule:
        return "hide" if not parents(path) else self._rules[self._mount_above(path)]

    def _on_host(self, path: Path) -> Path:
        """The file that a path inside would show, if it were not hidden."""
        top = next((each for each in (path, *parents(path)) if self._rules.get(each) in _SHOWN), _ROOT)
        return self._sources[top] / path.relative_to(top) if top in self._sources else path

    def _exists(self, path: Path) -> bool:
        return os.path.exists(self._on_host(path))

    def _is_writable(self, path: Path) -> bool:
        return any(is_within(path, folder) for folder in self._writable)


def _copy_has(context: Context, path: Path) -> bool:
    """Whether this is a part of the original that came along. A mount point of earlier is only empty."""
    original = resolved(context.original) if context.original else None
    if not original or not path.is_relative_to(original):
        return False
    copied = context.cwd / path.relative_to(original)
    return any(copied.iterdir()) if copied.is_dir() else os.path.lexists(copied)


@functools.lru_cache(maxsize=1)
def _above_mounts(table: bytes) -> set[Path]:
    """The folders that have a mount in them."""
    names = [line.split()[1].replace(rb"\040", b" ") for line in table.splitlines()]
    return {folder for name in names for folder in Path(os.fsdecode(name)).parents}


def _holds(file: Path, content: bytes) -> bool:
    return file.read_bytes() == content


def _digest(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
