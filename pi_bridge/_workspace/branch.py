"""Making a branch of a folder's work, in the user's repository.

Unlike a diff, a commit follows that repository's settings for names, line endings and filters, as one made
there by hand would. It is built in an index and a work tree of our own, and no hook runs.
"""

import os
import re
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from pi_bridge._workspace import git, merge
from pi_bridge._workspace.files import folders_above, trying_to
from pi_bridge._workspace.history import GitHistory
from pi_bridge._workspace.objects import SUBMODULE, Blob, Changes, TreeEntry, index_info, parse_tree, scratch
from pi_bridge._workspace.tree import LocalTree
from pi_bridge.errors import WorkspaceError

DEFAULT_MESSAGE = "Add the agent's changes"
CARRIED_MESSAGE = """Add uncommitted changes that the agent started from

They are not the agent's. The workspace had them in files that it went on to change.
"""
_SETTINGS = ["-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", "-c", "core.safecrlf=false"]

Files = dict[str, TreeEntry]


def to_branch(repo: object, name: object, message: object, diff: str, history: GitHistory | None) -> str:
    """Make a branch that holds the work, and return its commit. With no `history`, it starts from HEAD."""
    if not isinstance(repo, str | os.PathLike):
        raise TypeError(f"repo must be the path of a git repository, not {type(repo).__name__}")
    if not isinstance(name, str) or not isinstance(message, str | None):
        raise TypeError("name and message must be text")
    if message is not None and not message.strip():
        raise ValueError("message must not be empty")
    folder = Path(repo).expanduser()
    with trying_to(f"make the branch {name!r} in {folder}"), tempfile.TemporaryDirectory() as temp:
        repository = _Repository(folder, Path(temp))
        repository.check_new_branch(name)
        base = repository.resolve(history.base if history else "HEAD")
        start, end = _start_and_end(repository, base, diff, history)
        head = base
        if history and history.commits:
            repository.git("index-pack", "--stdin", "--strict", input=[history.commits.pack])
            head = history.commits.head
        tip = _build(repository, base, head, start, end, message or DEFAULT_MESSAGE)
        # The empty value says that the branch must not exist.
        repository.git("update-ref", "-m", "pi-bridge: created", f"refs/heads/{name}", tip, "")
        return tip


def _start_and_end(
    repository: "_Repository", base: str, diff: str, history: GitHistory | None
) -> tuple[Changes, Changes]:
    """The files of the work before and after, by their paths in the repository."""
    start = history.files() if history else {}
    if merge.is_empty(diff):
        return start, start
    prefix = "" if history else repository.prefix
    with scratch(repository.temp, []) as store:
        patch = merge.Patch(diff, store)
        if not history:
            start = {path: repository.checked_out(base, prefix + path) for path in patch.paths}
        end = start | patch.changes({path: blob for path, blob in start.items() if blob})
    return {prefix + path: start[path] for path in start}, {prefix + path: end[path] for path in end}


def _build(
    repository: "_Repository", base: str, head: str, start: Changes, end: Changes, message: str
) -> str:
    committed = repository.files(base)
    for path in end:
        for above in folders_above(path):
            if above in committed and committed[above].mode == SUBMODULE and start[path] != end[path]:
                raise WorkspaceError(
                    f"The work changes files in the submodule {above}, which no branch can hold."
                )
    before, after = repository.staged(base, start), repository.staged(base, end)
    uncommitted = {path for path in start if before.get(path) != committed.get(path)}
    # Of those, the ones that the agent built on get a commit of their own, and the others stay out.
    carried = {path: before.get(path) for path in uncommitted if after.get(path) != before.get(path)}
    dropped = {path: committed.get(path) for path in uncommitted - carried.keys()}
    commits = {base: repository.commit(base, carried, CARRIED_MESSAGE)}
    for line in repository.git("rev-list", "--topo-order", "--reverse", f"{base}..{head}").split():
        commit = line.decode()
        files = repository.files(commit) if carried else {}
        untouched = {path: entry for path, entry in carried.items() if files.get(path) == committed.get(path)}
        commits[commit] = repository.rewrite(commit, untouched | dropped, commits)
    return repository.commit(commits[head], {path: after.get(path) for path in end} | dropped, message)


class _Repository:
    def __init__(self, folder: Path, temp: Path) -> None:
        self.temp = temp
        places = git.git(folder, "rev-parse", "--absolute-git-dir", "--show-prefix", user_config=True)
        git_dir, self.prefix = places.split("\n")[:2]
        self._env = {"GIT_DIR": git_dir, "GIT_WORK_TREE": ".", "GIT_INDEX_FILE": str(temp / "index")}
        self._work_tree = Path(tempfile.mkdtemp(dir=temp))

    def git(self, *arguments: str, input: Iterable[bytes] = ()) -> bytes:
        return git.run(self._work_tree, *_SETTINGS, *arguments, input=input, env=self._env, user_config=True)

    def check_new_branch(self, name: str) -> None:
        if (
            name.startswith("-")
            or name == "HEAD"
            or not self._succeeds("check-ref-format", f"refs/heads/{name}")
        ):
            raise ValueError(f"name must be a valid name for a branch, not {name!r}")
        if self._succeeds("show-ref", "--verify", f"refs/heads/{name}"):
            raise git.GitError("it exists already")

    def resolve(self, revision: str) -> str:
        try:
            return self._id("rev-parse", "--verify", f"{revision}^{{commit}}")
        except git.GitError:
            raise git.GitError(f"it lacks the commit that the work began from, {revision}") from None

    def files(self, tree: str) -> Files:
        return parse_tree(self.git("ls-tree", "-r", "-z", tree))

    def checked_out(self, commit: str, path: str) -> Blob | None:
        """A file as a checkout of the commit has it."""
        entry = parse_tree(self.git("--literal-pathspecs", "ls-tree", "-z", commit, path)).get(path)
        if entry is None or entry.mode in (SUBMODULE, 0o040000):
            return None
        return Blob(entry.mode, self.git("cat-file", "--filters", f"{commit}:{path}"))

    def staged(self, commit: str, changes: Changes) -> Files:
        """The files of a commit after ``git add`` of these changes."""
        self._work_tree = Path(tempfile.mkdtemp(dir=self.temp))
        LocalTree(self._work_tree).write(changes, {})
        self.git("read-tree", commit)
        self._edit_index(dict.fromkeys(path for path, blob in changes.items() if blob is None))
        paths = (os.fsencode(path) + b"\0" for path, blob in changes.items() if blob)
        self.git(
            "-c", "core.fileMode=true", "update-index", "--add", "--replace", "-z", "--stdin", input=paths
        )
        return self.files(self._id("write-tree", "--missing-ok"))

    def commit(self, parent: str, changes: Mapping[str, TreeEntry | None], message: str) -> str:
        """A new commit with these changes, or the parent if it has them all."""
        tree = self._edited(parent, changes)
        if tree == self._tree_of(parent):
            return parent
        identity = []
        if not self._succeeds("var", "GIT_COMMITTER_IDENT"):
            identity = ["-c", "user.name=pi-bridge", "-c", "user.email=pi-bridge@localhost"]
        text = f"{message.rstrip()}\n".encode()
        return self._id(*identity, "commit-tree", "--no-gpg-sign", "-p", parent, tree, input=[text])

    def rewrite(
        self, commit: str, changes: Mapping[str, TreeEntry | None], new_ids: Mapping[str, str]
    ) -> str:
        """A commit with these changes and the new ids of its parents. If that empties it, its parent."""
        header, _, message = self.git("cat-file", "commit", commit).partition(b"\n\n")
        old_parents = [parent.decode() for parent in re.findall(rb"^parent (\w+)", header, re.MULTILINE)]
        parents = [new_ids.get(parent, parent) for parent in old_parents]
        tree = self._edited(commit, changes)
        if (tree, parents) == (self._tree_of(commit), old_parents):
            return commit
        if len(parents) == 1 and tree == self._tree_of(parents[0]):
            return parents[0]
        links = "".join([f"tree {tree}\n", *(f"parent {parent}\n" for parent in parents)]).encode()
        kept = re.findall(rb"^(?:author|committer|encoding) .*", header, re.MULTILINE)
        parts = [links, b"\n".join(kept), b"\n\n", message]
        return self._id("hash-object", "-w", "-t", "commit", "--stdin", input=parts)

    def _edited(self, commit: str, changes: Mapping[str, TreeEntry | None]) -> str:
        if not changes:
            return self._tree_of(commit)
        self.git("read-tree", commit)
        self._edit_index(changes)
        return self._id("write-tree", "--missing-ok")

    def _edit_index(self, changes: Mapping[str, TreeEntry | None]) -> None:
        id_length = len(self._id("hash-object", "--stdin"))
        self.git("update-index", "-z", "--index-info", input=index_info(changes, id_length))

    def _tree_of(self, commit: str) -> str:
        return self._id("rev-parse", f"{commit}^{{tree}}")

    def _id(self, *arguments: str, input: Iterable[bytes] = ()) -> str:
        return self.git(*arguments, input=input).decode().strip()

    def _succeeds(self, *arguments: str) -> bool:
        try:
            self.git(*arguments)
        except git.GitError:
            return False
        return True
