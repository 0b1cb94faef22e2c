"""The ``mlemb`` command.

A subcommand is a module with a docstring, ``add_arguments(parser)`` and ``main(arguments)``, which
returns the exit status. It imports anything heavy inside ``main``, so that ``--help`` is quick.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import mlemb
from mlemb.cli import compare
from mlemb.cli.shared import tell

__all__ = ["main"]

_COMMANDS = {"compare": compare}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        tell(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command and return its exit status. A user's mistake is one line, not a traceback."""
    arguments = _parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status = _COMMANDS[arguments.command].main(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as head, has left. Python would fail to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (ValueError, OSError) as error:
        tell(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        tell("interrupted")
        return 130
    return status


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


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    tell(f"warning: {message}")
