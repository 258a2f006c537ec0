"""Fresh folders for tasks, and the patch of what an agent did in one. Everything here blocks."""

from pi_bridge._workspace.copy import Copy, create
from pi_bridge._workspace.files import check_files, check_path, write_files
from pi_bridge._workspace.spec import Workspace

__all__ = ["Copy", "Workspace", "check_files", "check_path", "create", "write_files"]
