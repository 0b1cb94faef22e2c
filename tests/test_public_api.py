"""Every public name, signature and flag, which releases promise to keep.

After adding to them, run ``python tests/test_public_api.py``. A line of ``public_api.txt`` may gain
an optional argument, and must lose nothing.
"""

import argparse
import inspect
from functools import cached_property
from pathlib import Path

import mlemb
from mlemb import cli

PINNED = Path(__file__).with_name("public_api.txt")


def signature(function):
    """Names, kinds and plain defaults. Annotations and other reprs vary with the libraries."""

    def bare(parameter):
        plain = isinstance(parameter.default, int | float | str | tuple | None)
        default = parameter.default if plain or parameter.default is parameter.empty else ...
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([bare(p) for p in parameters if p.name != "self"]))


def members(cls):
    own = (base for base in reversed(cls.__mro__) if base.__module__.startswith("mlemb"))
    for name in sorted({name for base in own for name in vars(base) if name[0] != "_"}):
        if isinstance(member := getattr(cls, name), property | cached_property):
            yield name
        elif inspect.isroutine(member) and (member.__module__ or "").startswith("mlemb"):
            yield name + signature(member)


def lines(module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if inspect.ismodule(value):
            yield from lines(value)
        elif callable(value) and not (inspect.isclass(value) and issubclass(value, Exception)):
            yield path + signature(value)
            if inspect.isclass(value):
                yield from (f"{path}.{member}" for member in members(value))
        else:
            yield path


def flags():
    (commands,) = (a for a in cli._parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        options = sorted(flag for action in parser._actions for flag in action.option_strings)
        yield " ".join(["mlemb", name, *options])


def test_the_public_names_are_those_pinned():
    assert [*lines(mlemb), *flags()] == PINNED.read_text("utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join([*lines(mlemb), *flags(), ""]), "utf-8")
