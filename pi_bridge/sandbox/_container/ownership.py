"""Proves which containers are ours, and which of those are in use.

A container bears a label with a random id that is stored in this user's state folder, since one engine may
serve many users and machines. It is in use for as long as a file of its name there is locked. Its other
services, sidecars, networks and volumes bear the label too, and their names start with its own.
"""

import os
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from pi_bridge.errors import SetupError
from pi_bridge.sandbox._container.engine import ANSWER_SECONDS, Engine, EngineError
from pi_bridge.sandbox._processes.claims import Claim

OWNER_LABEL = "pi-bridge.owner"
KEPT_LABEL = "pi-bridge.kept"
"""Marks the container of an environment that is paused rather than removed."""

_NAME = re.compile(r"pi-bridge-[0-9a-f]{16}")
# Podman removes no container that another depends on, and any step may meet a sidecar that is removing
# itself. So the whole is tried again. Podman 4 lists the volumes that match either of two filters.
_END_ALL = """engine=$0 ours=--filter=label=$1 name=$2; shift 2
end_all() {
    found=$("$engine" ps --all --quiet $ours --filter "name=^/?$name") || return
    [ -z "$found" ] || "$engine" "$@" $found || return
    [ "$1" = rm ] || return 0
    for kind in network volume; do
        found=$("$engine" $kind ls --format={{.Name}} $ours) || return
        for each in $found; do
            case $each in "$name"*) "$engine" $kind rm "$each" || return ;; esac
        done
    done
}
for pause in 0 0 0 1 2 4; do sleep $pause; end_all "$@" && exit; done
exit 1"""


def new_name() -> str:
    return f"pi-bridge-{os.urandom(8).hex()}"


def ending(engine: Engine, name: str, *, keep: bool, is_alone: bool = False) -> list[str]:
    """The command line that stops or removes a container and all that belongs to it."""
    words = ["stop", "-t", "0"] if keep else ["rm", "--force", "--volumes"]
    if is_alone:
        return [engine.program, *words, name]
    return ["/bin/sh", "-c", _END_ALL, engine.program, f"{OWNER_LABEL}={owner()}", name, *words]


def lock_file(name: str) -> Path:
    return _folder() / f"{name}.lock"


def owner() -> str:
    """Return this user's random id, which the first call makes."""
    path = _folder() / "owner"
    if not path.exists():
        # A link fails if the name exists, so of two processes that get here, both keep the first id.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(os.urandom(16).hex())
            draft.flush()
            os.fsync(draft)
            os.link(draft.name, path)
    return path.read_text()


def has_used_containers() -> bool:
    return (platformdirs.user_state_path("pi-bridge") / "owner").exists()


def remove_unused(engine: Engine, *, paused: bool) -> list[str]:
    """Remove our containers that no process holds, and return their names. Paused ones are stopped."""
    removed = []
    try:
        kept, running = _listed(engine, f"label={KEPT_LABEL}"), _listed(engine, "status=running")
        for name in sorted(_listed(engine) | _with_networks_or_volumes(engine)):
            unused = Claim.take(lock_file(name))
            if not unused:
                continue
            with unused:
                keep = name in kept and not paused
                if not keep and _listed(engine, f"name={name}"):  # its owner may have removed it meanwhile
                    removed.append(name)
                if not keep or name in running:
                    engine.complete(ending(engine, name, keep=keep), unused.descriptor, ANSWER_SECONDS)
    except EngineError as error:
        raise SetupError(f"Cannot clean up {engine.name}'s containers: {error}") from None
    for path in _folder().glob("*.lock"):
        unused = Claim.take(path)
        if unused:
            unused.release()
    return removed


def _listed(engine: Engine, *filters: str) -> set[str]:
    """Return the names of our containers that match the filters.

    Only names of our form count, since an image that was committed from one hands the label on.
    """
    options = [f"--filter={each}" for each in (f"label={OWNER_LABEL}={owner()}", *filters)]
    return _names_in(engine("ps", "--all", "--format={{.Names}}", *options))


def _with_networks_or_volumes(engine: Engine) -> set[str]:
    options = ("ls", "--format={{.Name}}", f"--filter=label={OWNER_LABEL}={owner()}")
    return _names_in(engine("network", *options) + engine("volume", *options))


def _names_in(listing: str) -> set[str]:
    matches = map(_NAME.match, listing.split())
    return {match[0] for match in matches if match}


def _folder() -> Path:
    folder = platformdirs.user_state_path("pi-bridge")
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(
            f"Containers need a folder for their records: {error}. Set XDG_STATE_HOME to a writable one."
        ) from None
    return folder
