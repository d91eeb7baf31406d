"""``python -m hint_lightning``."""

import sys

from hint_lightning.cli import main

if __name__ == "__main__":
    sys.exit(main())
