"""``pi-bridge clean``"""

from pi_bridge.cli._do import kept
from pi_bridge.environment import clean as remove_unused
from pi_bridge.environment import paused_environments


def clean(*, paused: bool = False) -> None:
    """Remove the containers and temporary folders that a power cut left. Nothing in use is touched.

    What `do` has kept for --continue goes too, once it is a day old.

    Args:
        paused: Also remove the files and containers of paused samples, which then start again, the
            workspaces of kept sessions, and all that `do` has kept.
    """
    removed = [f"the work of a `do` in {path}" for path in kept.remove_older_than(0 if paused else kept.DAY)]
    removed += remove_unused(paused=paused)
    for what in removed:
        print(f"Removed {what}")
    if not removed:
        print("There was nothing to remove.")
    count = 0 if paused else len(paused_environments())
    if count:
        print(f"Paused environments that were kept: {count}. Add --paused to remove them.")
