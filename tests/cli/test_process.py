"""The command as a process of its own: Ctrl-C, and a disk that fills."""

import os
import signal
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

BUSY = """
import signal, threading
import jax, jax.numpy as jnp
from mlemb.persistence import arrays

def compute():
    while True:
        jax.block_until_ready(jnp.ones((200, 200)) @ jnp.ones((200, 200)))

def to_bytes(array):
    threading.Thread(target=compute).start()
    print("saving", flush=True)
    threading.Event().wait()

arrays.to_bytes = to_bytes
"""
COMMAND = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
del os.environ["JAX_COMPILATION_CACHE_DIR"]
from mlemb.cli import main
sys.exit(main())
"""
FULL_DISK = """
import os, pathlib, resource
del os.environ["JAX_COMPILATION_CACHE_DIR"]
import jax
from mlemb.cli import main

def predict(largest_file):
    jax.clear_caches()
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest_file, hard))
    assert main(["predict", "m.mlemb", "pets.csv", "--quiet"]) == 0
    return sorted(pathlib.Path().glob("**/compiled/*"))

usual, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
assert predict(50) == []
assert (entries := predict(usual))
for entry in entries:
    entry.write_bytes(entry.read_bytes()[:50])
assert predict(usual) == entries
assert min(entry.stat().st_size for entry in entries) > 50
"""


def test_ctrl_c_exits_with_130_and_leaves_the_old_model_whole(fitted, start):
    Path("busy.py").write_text(BUSY)
    before = Path("m.mlemb").read_bytes()
    words = "fit pets.csv --labels tags --method plst --seed 1 -o m.mlemb --plugin busy.py"
    process = start("-c", COMMAND, *words.split())
    assert process.stdout.readline() == "saving\n", process.stderr.read()
    assert len(list(Path().glob(".*.partial"))) == 1
    process.send_signal(signal.SIGINT)
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors.splitlines()[-1]) == (130, "mlemb: interrupted")
    assert Path("m.mlemb").read_bytes() == before
    assert not list(Path().glob(".*.partial"))


def test_a_full_disk_leaves_no_broken_program_in_the_cache(run, fitted, start):
    process = start("-B", "-c", FULL_DISK)
    assert process.communicate(timeout=120) == (run("predict m.mlemb pets.csv").out * 3, "")
