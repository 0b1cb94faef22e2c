"""The parts of a model that are the user's own: functions, and scikit-learn estimators."""

from collections.abc import Collection, Mapping
from typing import Any

from mlemb._extras import advice
from mlemb.data.errors import one_line, show, show_some
from mlemb.persistence.archive import ModelFileError, Reader
from mlemb.persistence.encoding import type_name

MEMBER = "estimators.skops"
_INSTALL = advice("skops")


def describe(function: Any) -> str:
    """What to call a function when asking for it again."""
    return getattr(function, "__name__", type(function).__name__)


def pack(estimators: list[Any]) -> tuple[bytes, list[str]]:
    """The estimators in the format of skops, and the types that a reader has to trust."""
    names = sorted({type_name(estimator) for estimator in estimators})
    try:
        from skops import io
    except ImportError:
        raise ModelFileError(f"Saving your own {', '.join(names)} needs {_INSTALL}.") from None
    try:
        content = io.dumps(estimators)
        types = sorted({*names, *io.get_untrusted_types(data=content)})
        # skops writes some things, such as a lambda, that it cannot read.
        io.loads(content, trusted=types)
    except Exception as error:
        raise ModelFileError(
            f"skops cannot store your own {', '.join(names)}: {one_line(error)}"
        ) from error
    return content, types


def check_given(
    needs: Mapping[str, Any], trusted: Collection[str], functions: Mapping[str, Any]
) -> None:
    """Raise unless the user gave all that the file needs, with the whole call that would do."""
    wanted, types = needs["functions"], needs["types"]
    if extra := sorted(set(functions) - set(wanted)):
        takes = f"only {show_some(list(wanted))}" if wanted else "none"
        raise ModelFileError(f"you passed {show_some(extra)}, but of functions it takes {takes}")
    if not all(name.isidentifier() for name in wanted):
        raise ModelFileError("it is damaged: a setting has an invalid name")
    reasons = [
        f"was fitted with your own {name}, {show(description)}, and a file holds no code"
        for name, description in wanted.items()
        if functions.get(name) is None
    ]
    if set(types) - set(trusted):
        reasons.append("holds scikit-learn objects, which are rebuilt only if you trust the file")
    if reasons:
        arguments = [f"{name}=..." for name in wanted] + [f"trusted={types!r}"] * bool(types)
        raise ModelFileError(
            f"it {'; it '.join(reasons)}. Call mlemb.load(path, {', '.join(arguments)})"
        )


def unpack(reader: Reader, trusted: Collection[str]) -> list[Any]:
    """The estimators of a file that the user trusts."""
    try:
        from skops import io
    except ImportError:
        raise ModelFileError(f"its scikit-learn objects need {_INSTALL}") from None
    content = reader.bytes(MEMBER)
    # What skops trusts by itself differs between its releases.
    if more := set(io.get_untrusted_types(data=content)) - set(trusted):
        raise ModelFileError(f"skops asks for more trust. Pass trusted={sorted({*trusted, *more})}")
    try:
        return io.loads(content, trusted=list(trusted))
    except Exception as error:
        raise ModelFileError(
            f"skops cannot rebuild its scikit-learn objects ({one_line(error)}). They need the "
            "packages and versions with which they were saved"
        ) from error
