"""``python -m pi_bridge`` is the ``pi-bridge`` command."""

import sys

from pi_bridge.cli import main

if __name__ == "__main__":
    sys.exit(main())
