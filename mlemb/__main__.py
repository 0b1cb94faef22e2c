"""``python -m mlemb`` is the ``mlemb`` command."""

import sys

from mlemb.cli import main

if __name__ == "__main__":
    sys.exit(main())
