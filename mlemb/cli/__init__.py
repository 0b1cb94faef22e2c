"""The ``mlemb`` command.

A subcommand is a module with a docstring, ``add_arguments(parser)`` and ``main(**given)``, which
makes one call and prints its result. Names resolve on first use, so that ``--help`` is quick.
"""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import mlemb
from mlemb import _atomic
from mlemb.cli import (
    add_labels,
    cache,
    compare,
    describe,
    evaluate,
    export,
    fit,
    issues,
    options,
    predict,
    reasons,
)
from mlemb.data.errors import Message, Option
from mlemb.estimators.registry import import_plugin
from mlemb.workflows.outputs import tell

__all__ = ["main"]

_COMMANDS: dict[str, Any] = {
    "describe": describe,
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
    "export": export,
    "add-labels": add_labels,
    "issues": issues,
    "reasons": reasons,
    "compare": compare,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A user's mistake is one line, not a traceback."""
    arguments = vars(_parser().parse_args(argv))
    given = {name: value for name, value in arguments.items() if value is not None}
    command, plugins = _COMMANDS[given.pop("command")], given.pop("plugins", ())
    if argv is None:
        _set_up_process()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows gives a pipe or a file its local code page, which lacks most characters.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")

    def report(kind: str, message: object) -> None:
        # A config of `compare` takes the options that it has no flag for, under Python's names.
        flags = arguments.keys() | {"method"}
        parts = message.args if isinstance(message, Message) else [message]
        words = (
            options.as_flag(p) if isinstance(p, Option) and p.name in flags else p for p in parts
        )
        tell(f"{kind}: {''.join(map(str, words))}")

    def show_warning(message: object, *details: Any, **more: Any) -> None:
        if not cache.repair(str(message)):
            report("warning", message)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            for source in plugins:
                _import_plugin(source)
            if command is not describe:
                cache.turn_on()
            status = command.main(**given)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as head, has left. Python would fail to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError, ImportError, FloatingPointError) as error:
        report("error", error)
        return 1
    except MemoryError as error:
        report("error", f"The data need more memory than there is. {error}")
        return 1
    except KeyboardInterrupt:
        tell("interrupted")
        return 130
    return status or 0


def _set_up_process() -> None:
    # Importing and tracing make millions of objects that last. Searching them is time lost.
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _exit_at_once)


def _exit_at_once(*details: Any) -> NoReturn:
    """Shutting Python down crashes while other threads are in compiled code, so it is skipped."""
    try:
        _atomic.discard_unfinished()
        if workers := sys.modules.get("multiprocessing"):
            for worker in workers.active_children():
                worker.terminate()
        with suppress(RuntimeError, OSError):
            sys.stdout.flush()
        os.write(2, b"\nmlemb: interrupted\n")
    finally:
        os._exit(130)


def _import_plugin(source: str) -> None:
    try:
        import_plugin(os.path.expanduser(source))  # noqa: PTH111 - it may be a module's name.
    except Exception as error:  # The user's code may raise anything.
        problem = f"{type(error).__name__}: {error}"
        raise ValueError(f"Cannot import the plug-in {source}: {problem}") from error


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mlemb", description="Multi-label classification by label embedding.")
    parser.add_argument("--version", action="version", version=f"mlemb {mlemb.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        text = module.__doc__ or ""
        command = commands.add_parser(
            name,
            help=text.partition("\n")[0],
            description=text,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        module.add_arguments(command)
    return parser
