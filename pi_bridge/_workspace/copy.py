"""One task's fresh folder."""

import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from attrs import Factory, define

from pi_bridge._workspace.baseline import NOTHING, Version
from pi_bridge._workspace.files import remove, trying_to, write_files
from pi_bridge._workspace.git import GitError, git
from pi_bridge._workspace.repository import template_of
from pi_bridge._workspace.spares import IgnoredFiles, Spares
from pi_bridge._workspace.spec import Workspace, excluder
from pi_bridge._workspace.template import Template, copy_listed, list_source, of_folder

# What each worktree of a repository has for itself, and what ties a linked one to the others.
_OF_ONE_WORKTREE = ["/*HEAD", "/index", "/logs/HEAD", "/info/sparse-checkout", "/rebase-*", "/sequencer"]
_TIES = ["/worktrees", "/commondir", "/gitdir", "/locked", "/config.worktree"]


@define(eq=False)
class WorkspaceCopy:
    path: Path
    outer: Path
    """The folder that was made for it: itself, or its parent."""
    keep: bool
    tracked: list[str]
    """The files that count in a diff even if they are ignored."""
    template: Template | None = None
    version: Version = NOTHING
    """What the template's store knows of its files."""
    base: str | None = None
    ignored: IgnoredFiles | None = None
    """What it may hand on to the next copy."""
    digests: Mapping[frozenset[str], str] = Factory(dict)
    """What is known of its ignored files, as it was filled."""

    def remove(self) -> None:
        """Remove the folder, unless it is to be kept. Repeatable."""
        if not self.keep:
            with trying_to(f"remove the workspace {self.path}"):
                remove(self.outer)


def create(workspace: Workspace, parent: Path | None = None, spares: Spares | None = None) -> WorkspaceCopy:
    """Fill a fresh folder under `parent`, or under the system's temporary folder."""
    with trying_to("create a workspace"):
        template = None
        if workspace.repo:
            template = template_of(workspace.repo, workspace.commit)
        elif workspace.dir:
            template = of_folder(workspace.dir, workspace.exclude)
        outer = Path(tempfile.mkdtemp(prefix="pi-workspace-", dir=parent)).resolve()
        tracked = [*(template.tracked if template else ()), *workspace.files]
        copy = WorkspaceCopy(outer / name_of(workspace), outer, workspace.keep, tracked, template)
        try:
            if template:
                copy.path.mkdir(exist_ok=True)
                if spares and workspace.dir and template.ignored:
                    copy.ignored = spares.take(workspace.dir)
                copy.version = template.fill(copy.path, copy.ignored)
                if copy.ignored and copy.ignored.is_exact and not workspace.files:
                    copy.digests = template.ignored_digest
                if workspace.dir and not excluder(workspace.exclude)(".git/"):
                    _copy_linked_repository(workspace.dir, copy.path)
                copy.base = head_of(copy.path)
            write_files(copy.path, workspace.files)
        except BaseException:
            if copy.ignored:
                copy.ignored.discard()
            with suppress(OSError):
                remove(outer)
            raise
    return copy


def name_of(workspace: Workspace) -> str:
    """The name of its `dir` or `repo`, as `git clone` would choose it, which builds may depend on."""
    if workspace.repo:
        name = re.split("[/:@]", re.sub(r"/*(\.git|\.bundle)?/*$", "", workspace.repo))[-1]
    else:
        name = workspace.dir.name if workspace.dir else ""
    return "" if name in (".", "..") else name


def head_of(folder: Path) -> str | None:
    """The commit that is checked out, if the folder itself is a repository."""
    if (folder / ".git").exists():
        with suppress(GitError):
            return git(folder, "--git-dir=.git", "rev-parse", "--verify", "HEAD^{commit}").strip()
    return None


def _copy_linked_repository(source: Path, target: Path) -> None:
    """Give the copy of a linked worktree or a submodule its own repository, which lies elsewhere."""
    if (target / ".git").exists() or not (source / ".git").exists():
        return
    places = ["--path-format=absolute", "--git-dir", "--git-common-dir"]
    try:
        own, shared = map(Path, git(source, "--git-dir=.git", "rev-parse", *places).split("\n")[:2])
    except GitError:  # it is no repository in the original either
        return
    (target / ".git").mkdir()
    listing = list_source(own, _TIES)
    if shared != own:
        others = list_source(shared, [*_OF_ONE_WORKTREE, *_TIES])
        wanted = {path: others[path] for path in others if path.endswith("/") or path not in listing}
        copy_listed(shared, wanted, target / ".git")
    copy_listed(own, listing, target / ".git")
    for setting in ("core.bare", "core.worktree"):
        with suppress(GitError):  # it is not set
            git(target.parent, "config", "--file", str(target / ".git/config"), "--unset-all", setting)
