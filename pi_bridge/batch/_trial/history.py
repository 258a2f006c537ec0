"""Removes what lies beyond `HEAD` from an image's git repositories, where an agent could read the fix."""

import shlex

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._task.task import SETUP_SECONDS

# The objects go into one new pack, since `git gc` spares some: kept packs, cruft and those of partial clones.
_SCRIPT = r"""
set -e
export GIT_NO_REPLACE_OBJECTS=1
seen=

prune() {
  export GIT_DIR=$1
  cd "$2"
  # A mounted folder is not the image's, and may be the user's own.
  [ "$(stat -c %d .)" = "$(stat -c %d /)" ] || { echo "$1 is in a mounted folder."; exit 1; }
  owner=$(stat -c %u:%g .)

  kept=
  if git rev-parse --quiet --verify HEAD >/dev/null; then
    kept=$(git for-each-ref --merged HEAD --format='delete %(refname)')
  fi
  { git for-each-ref --format='delete %(refname)'; echo "$kept"; } | sort | uniq -u | sed '/^$/d' |
    git update-ref --no-deref --stdin
  rm -rf logs worktrees/*/logs ./*_HEAD worktrees/*/*_HEAD ./*MSG AUTO_MERGE lost-found info/refs
  git reflog expire --expire=all --all

  partial=$(find objects -name '*.promisor' | head -n 1)
  wanted="--all --indexed-objects ${partial:+--missing=allow-any}"
  needed=$(git rev-list --objects $wanted | wc -l)
  if [ "$needed" -ne "$(git cat-file --batch-all-objects --batch-check='%(objectname)' | wc -l)" ]; then
    mkdir -p objects.new/pack objects.new/info
    name=$(git pack-objects --quiet --delta-base-offset --window=0 $wanted objects.new/pack/pack </dev/null)
    [ -z "$partial" ] || : >"objects.new/pack/pack-$name.promisor"
    rm -rf objects
    mv objects.new objects
  fi
  [ "$owner" = 0:0 ] || chown -R "$owner" .
}

nearest() {
  until [ -e .git -o "$PWD" = / ]; do cd ..; done
  [ ! -e .git ] || echo "$PWD/.git"
}

cd -P "$folder" 2>/dev/null || exit 0
{ (nearest); find "$PWD" -xdev -name .git -prune; } | while IFS= read -r found; do
  command -v git >/dev/null || { echo "The image has $found, and no git."; exit 1; }
  # Test data may hold a .git that is no repository.
  common=$(git --git-dir="$found" rev-parse --git-common-dir 2>/dev/null) || continue
  # Of a repository's work trees, the first one's HEAD counts.
  case $seen in *"<$common>"*) continue ;; esac
  seen="$seen<$common>"
  (prune "$found" "$common") </dev/null
done
"""


async def prune_history(env: AsyncEnvironment) -> None:
    """Remove what lies beyond `HEAD` from the repository of the working folder, and from those in it."""
    script = f"folder={shlex.quote(str(env.cwd))}{_SCRIPT}"
    ran = await env.exec(script, timeout=SETUP_SECONDS, cwd="/", user="0")
    if ran.exit_code != 0:
        raise SetupFailed(f"The commits beyond HEAD cannot be removed. {ran.output[-2000:]}".strip())
