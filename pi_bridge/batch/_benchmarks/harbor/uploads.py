"""Sends a task's tests or solution into a container, without what ``.harborignore`` leaves out."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import trio
from pathspec import GitIgnoreSpec

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._errors import SetupFailed

IGNORE_FILE = ".harborignore"

_Rules = list[tuple[Path, GitIgnoreSpec]]


def inside(task: Path, name: str | Path) -> Path:
    """A path of the task. A link out of it would hand one of the host's files to the task's author."""
    path = task / name
    if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(task)):
        raise ValueError(f"{path.relative_to(task)} is a link that leads out of the task's folder")
    return path


def files_to_upload(task: Path, folder: str) -> dict[str, Path]:
    """The files and folders that a folder of the task contributes, by their paths within it."""
    top = task / folder
    return {path.relative_to(top).as_posix(): path for path in _walk(task, top, [], ())}


async def upload_scripts(env: AsyncEnvironment, task: str, folders: Iterable[str], target: str) -> None:
    """Merge folders of the task into one in the container."""

    def gather(staging: Path) -> None:
        for folder in folders:
            for name, path in files_to_upload(Path(task), folder).items():
                if path.is_dir():
                    (staging / name).mkdir(exist_ok=True)
                else:
                    shutil.copyfile(path, staging / name)
                # Any user may be the one who runs them, whatever the umask of the checkout was.
                runs = name in ("test.sh", "solve.sh") or os.stat(path).st_mode & 0o100
                (staging / name).chmod(0o755 if runs else 0o644)

    with tempfile.TemporaryDirectory() as staging:
        try:
            await trio.to_thread.run_sync(gather, Path(staging))
        except ValueError as error:  # it has changed since it was read
            raise SetupFailed(f"{task}: {error}") from None
        await env.upload({target: Path(staging)})


def _walk(task: Path, folder: Path, rules: _Rules, above: tuple[Path, ...]) -> Iterator[Path]:
    if folder.resolve() in above:
        raise ValueError(f"{folder.relative_to(task)} is a link to a folder above it")
    ignore = inside(task, folder / IGNORE_FILE)
    if ignore.is_file():
        rules = [*rules, (folder, GitIgnoreSpec.from_lines(ignore.read_text("utf-8-sig").splitlines()))]
    for path in sorted(folder.iterdir()):
        if path.name == IGNORE_FILE or _is_ignored(path, rules):
            continue
        if inside(task, path).is_dir():
            yield path
            yield from _walk(task, path, rules, (*above, folder.resolve()))
        elif path.is_file():
            yield path


def _is_ignored(path: Path, rules: _Rules) -> bool:
    """Whether a path is ignored. As in git, the nearest file with a matching rule decides."""
    ending = "/" if path.is_dir() else ""
    verdicts = (
        spec.check_file(f"{path.relative_to(folder)}{ending}").include for folder, spec in rules[::-1]
    )
    return next((verdict for verdict in verdicts if verdict is not None), False)
