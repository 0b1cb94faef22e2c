"""The ``mlemb`` command.

A subcommand is a module with a docstring, ``add_arguments(parser)`` and ``main(arguments)``, which
returns the exit status. It imports anything heavy inside ``main``, so that ``--help`` is quick.
"""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

import mlemb
from mlemb.cli import (
    add_labels,
    compare,
    describe,
    evaluate,
    fit,
    issues,
    predict,
    reading,
    reasons,
)
from mlemb.cli.shared import tell
from mlemb.data.errors import Message, Option
from mlemb.estimators.registry import import_plugin

__all__ = ["main"]

_COMMANDS = {
    "describe": describe,
    "fit": fit,
    "predict": predict,
    "evaluate": evaluate,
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
    arguments = _parser().parse_args(argv)
    if argv is None:
        _collect_seldom()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows gives a pipe or a file its local code page, which lacks most characters.
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")

    def report(kind: str, message: object) -> None:
        # A config of `compare` takes the options that it has no flag for, under Python's names.
        flags = vars(arguments).keys() | {"method", "id", "as"}
        parts = message.args if isinstance(message, Message) else [message]
        words = (
            reading.as_flag(p) if isinstance(p, Option) and p.name in flags else p for p in parts
        )
        tell(f"{kind}: {''.join(map(str, words))}")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report("warning", message)
            for source in vars(arguments).get("plugins", ()):
                _import_plugin(source)
            status = _COMMANDS[arguments.command].main(arguments)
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
    return status


def _collect_seldom() -> None:
    """Importing and tracing make millions of objects that last. Searching them is time lost."""
    gc.set_threshold(200_000, 50, 100)
    atexit.register(gc.freeze)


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
        if module is not describe:
            command.add_argument(
                "--plugin",
                action="append",
                default=[],
                dest="plugins",
                metavar="FILE_OR_MODULE",
                help="your own code that calls mlemb.register; may be repeated",
            )
    return parser
