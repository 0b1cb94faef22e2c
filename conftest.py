"""Set-up shared by the tests and the docstring examples."""

import gc
import os
import re
import runpy
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest

import mlemb

jax.config.update("jax_numpy_rank_promotion", "raise")
# The tests spend their time compiling small programs, and hardly any running them. The processes
# that they start, and the notebooks, read the same settings from the environment.
CACHE = jax.config.jax_compilation_cache_dir or str(Path(__file__).parent / ".cache" / "jax")
for setting, value in {
    "jax_disable_most_optimizations": True,
    "jax_traceback_in_locations_limit": 0,
    "jax_persistent_cache_min_compile_time_secs": 0,
    "jax_compilation_cache_dir": CACHE,
}.items():
    jax.config.update(setting, value)
    os.environ[setting.upper()] = str(value)
if jax.__version_info__[:2] == (0, 10):
    # The older code generator, which later versions lack, compiles in a third of the time.
    FLAGS = " --xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    os.environ["XLA_FLAGS"] = os.environ.get("XLA_FLAGS", "") + FLAGS
os.environ["MPLBACKEND"] = "agg"
# The workers, which inherit this, already use every core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
# Tests move XDG_CACHE_HOME, and the pretrained model should be downloaded only once.
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
os.environ.setdefault("HF_HOME", str(USER_CACHE / "huggingface"))
# JAX's caches hold millions of objects, and each full collection looks at them all.
gc.set_threshold(100_000, 50, 100)


def pytest_configure(config):
    # One process may read an entry that another is still writing. JAX then compiles it afresh.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache")


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Compiled programs take memory maps, and Linux gives a process 65,530 of them by default."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def shared_data():
    """The folder of real data sets, which are not part of the project."""
    folder = os.environ.get("MLEMB_DATA")
    if not folder or not Path(folder, "mulan").is_dir():
        pytest.skip("needs the real data sets: set MLEMB_DATA to a folder that holds mulan/")
    return Path(folder)


@pytest.fixture
def forget_registered():
    """Drops all that a test has registered: when called, and at the test's end."""
    from mlemb.estimators import registry
    from mlemb.functional import costs
    from mlemb.members import choice
    from mlemb.persistence import schema

    tables = [registry.METHODS, choice.MEMBERS, costs.REGISTERED]
    tables += [schema.ESTIMATORS, schema.RECORDS, schema.FUNCTIONS]
    before = [dict(table) for table in tables]

    def restore():
        for table, content in zip(tables, before, strict=True):
            table.clear()
            table.update(content)

    yield restore
    restore()


@pytest.fixture
def compilations():
    """A context that lists the programs compiled inside it, or fetched from the disk cache."""

    @contextmanager
    def record():
        names = []

        def listen(event, duration, fun_name=None, **details):
            if event == "/jax/core/compile/jaxpr_to_mlir_module_duration":
                names.append(fun_name)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return record


@pytest.fixture
def assert_highest_precision():
    """Checks every matmul of a function as lowered for a GPU, since a CPU ignores precision."""

    def check(function, *arguments):
        traced = jax.jit(function).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        products = re.findall(r"stablehlo\.dot_general.*", text)
        assert products
        assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []

    return check


@pytest.fixture
def start(tmp_path):
    """Start Python on the CPU, with a cache of its own. Whatever is left running is ended."""
    processes = []

    def start(*arguments, **variables):
        root = str(Path(__file__).parent)
        own = {"JAX_PLATFORMS": "cpu", "XDG_CACHE_HOME": str(tmp_path), "PYTHONPATH": root}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, *map(str, arguments)]
        processes.append(subprocess.Popen(command, env=os.environ | own | variables, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def free_address():
    """A loopback address for the coordinator of ``jax.distributed``."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """The folder of a one-layer BERT with random weights, which spells out unknown words."""
    write = runpy.run_path(str(Path(__file__).parent / "tests" / "pretrained" / "tiny.py"))["write"]
    return write(tmp_path_factory.mktemp("tiny-bert"))


@pytest.fixture(scope="session")
def tiny_dino(tmp_path_factory):
    """The folder of a two-layer DINOv2 with random weights, which tells colours apart."""
    tiny = runpy.run_path(str(Path(__file__).parent / "tests" / "pretrained" / "tiny.py"))
    return tiny["write_dino"](tmp_path_factory.mktemp("tiny-dino"))


@pytest.fixture(scope="session")
def minilm():
    """The smallest real text model."""
    try:
        return mlemb.TextModel.load("sentence-transformers/all-MiniLM-L6-v2")
    except OSError as error:
        pytest.skip(f"needs Hugging Face: {error}")
