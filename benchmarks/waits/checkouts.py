"""Running a script with the package of any checkout."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def run(checkout: Path, *arguments: Any) -> tuple[float, str]:
    """Run Python on a checkout. Returns the time of day at its start, and what it printed."""
    with tempfile.TemporaryDirectory() as cache:
        own = {"PYTHONPATH": str(checkout), "XDG_CACHE_HOME": cache}
        variables = {k: v for k, v in os.environ.items() if not k.startswith("JAX_")} | own
        command, start = [sys.executable, "-P", *map(str, arguments)], time.time()
        return start, subprocess.check_output(command, env=variables, text=True)
