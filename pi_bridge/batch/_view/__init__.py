"""The report served on this machine, following runs as they go on."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from pi_bridge.batch._errors import InputError
from pi_bridge.batch._view.watcher import FolderWatcher


@contextmanager
def view(folders: Iterable[str | os.PathLike[str]], *, port: int = 0) -> Iterator[str]:
    """Serve the report on 127.0.0.1 while the `with` block lasts. It only reads the folders.

    Args:
        folders: Run folders, finished or still being written by any process.
        port: The port to listen on. The default is a free one.

    Returns:
        A context manager that gives the page's address. The address holds a secret token.

    Raises:
        RunFolderError: A folder is missing or damaged.
        InputError: The port cannot be used.
    """
    from pi_bridge.batch._view.server import serve  # slow to import, and nothing else needs it

    if type(port) is not int or not 0 <= port <= 65535:
        raise InputError(f"port must be a whole number from 0 to 65535, not {port!r}.")
    with serve(FolderWatcher(folders), port) as address:
        yield address
