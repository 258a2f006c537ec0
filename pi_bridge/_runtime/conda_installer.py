"""A script: `conda_installer.py STAGED FINAL SPEC...` installs packages in STAGED, to be run from FINAL."""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(staged: str, final: str, *specs: str) -> None:
    downloads = Path("downloads").absolute()
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        staged,
        alternative_target_prefix=final,
        cache_dir=downloads / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:
        print(f"conda-forge: {error}", flush=True)
        status = 1
    os._exit(status)  # rattler's native threads must not meet an interpreter that is shutting down
