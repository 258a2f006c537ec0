"""How a session gets its own copy of a checkpoint's files."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from pi_bridge._environment.environment import LiveEnvironment
from pi_bridge._environment.place import point_venvs
from pi_bridge._threads import off_loop
from pi_bridge._workspace.files import trying_to
from pi_bridge._workspace.spec import Workspace
from pi_bridge.types import Checkpoint
from pi_bridge.types._settings import PLACES, Settings


def settings_at(checkpoint: Checkpoint, parent: Settings, changes: Mapping[str, Any]) -> Settings:
    """A fork's settings: the checkpoint's conversation, in a fresh folder like its own."""
    places = sorted(name for name in PLACES if changes.get(name))
    if places:
        raise ValueError(
            f"a fork at a checkpoint takes no {places[0]}: it works in a copy of the checkpoint's files"
        )
    source: LiveEnvironment = checkpoint._environment
    workspace, sandbox = source.spec.workspace, changes.get("sandbox", source.spec.sandbox)
    # A container's image brings the folder with it.
    if not workspace and not (source.spec.owns_files and sandbox == source.spec.sandbox):
        workspace = Workspace(dir=source.backend.host_folder)
    if sandbox and "sandbox" not in changes:
        sandbox = sandbox._without_fixed_folder()  # that folder is the original
    copied = {"workspace": workspace, "sandbox": sandbox, "resume": list(checkpoint._entries)}
    return attrs.evolve(parent, environment=None).merged({**changes, **copied})


async def copy_files(environment: LiveEnvironment, checkpoint: Checkpoint) -> None:
    source: LiveEnvironment = checkpoint._environment
    await environment.checkpoints.copy(source.checkpoints, checkpoint._name)
    old, new = Path(source.backend.cwd), Path(environment.backend.cwd)
    if old != new == environment.backend.host_folder:  # or its tests would run the original's code
        with trying_to(f"move the virtual environments of {new}"):
            await off_loop(partial(point_venvs, new, old))


async def fill(environment: LiveEnvironment, checkpoint: Checkpoint) -> None:
    """Give a fork's new environment its files and its baseline."""
    source: LiveEnvironment = checkpoint._environment
    await copy_files(environment, checkpoint)
    if source.tree.has_baseline:
        await environment.tree.copy_baseline(source.tree)
    elif environment.spec.workspace:
        await environment.set_baseline()


def told_of_move(settings: Settings, checkpoint: Checkpoint, environment: LiveEnvironment) -> Settings:
    """Add a note to the system prompt if the files are now at another path.

    Otherwise the model would go on using the original's path, which its conversation is full of.
    """
    old, new = checkpoint._environment.backend.cwd, environment.backend.cwd
    note = f"The files of {old} have been copied to {new}. Use only the copy, whatever earlier messages say."
    if old == new or note in settings.append_system_prompt:
        return settings
    return settings.merged({"append_system_prompt": f"{settings.append_system_prompt}\n\n{note}".strip()})
