"""The time and memory of a command and all its processes, measured from outside, on Linux."""

import contextlib
import os
import resource
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.figures import FOLDER

_POLL_SECONDS = 0.2


class Usage(NamedTuple):
    """What a command took, and what it printed."""

    cpu_seconds: float
    wall_seconds: float
    peak_gb: float
    output: str


def measure(command: Sequence[Any], cache: Path) -> Usage:
    """Run a command with ``cache`` as the user's cache folder.

    Memory is the processes' proportional set sizes plus the growth of ``/dev/shm``, whose files
    need not be in any process's memory. One that is counts twice.
    """
    variables = {k: v for k, v in os.environ.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    variables["XDG_CACHE_HOME"] = str(cache)
    shared, reaped, start = _shared_bytes(), _reaped_seconds(), time.perf_counter()
    seconds, peak = {}, 0
    with tempfile.TemporaryFile("w+") as output:
        child = psutil.Popen(
            list(map(str, command)), stdout=output, env=variables, cwd=FOLDER.parent
        )
        while child.poll() is None:
            memory = max(_shared_bytes() - shared, 0)
            for process in [child, *child.children(recursive=True)]:
                with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                    seconds[process.pid] = sum(process.cpu_times()[:2])
                    memory += process.memory_full_info().pss
            peak = max(peak, memory)
            time.sleep(_POLL_SECONDS)
        wall = time.perf_counter() - start
        if child.returncode:
            raise subprocess.CalledProcessError(child.returncode, command)
        # The system's count lacks workers that nobody waited for, and polling their last moment.
        cpu = max(_reaped_seconds() - reaped, sum(seconds.values()))
        output.seek(0)
        return Usage(cpu, wall, peak / 1e9, output.read())


def _shared_bytes() -> int:
    return shutil.disk_usage("/dev/shm").used


def _reaped_seconds() -> float:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime
