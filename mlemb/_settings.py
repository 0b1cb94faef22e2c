"""What the settings of estimators may be, with errors that say so."""

from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np

Rule = tuple[Callable[[Any], bool], str]
"""A test of a setting's value, and what passes it, in words."""


OPTIMIZERS = """
    adabelief adadelta adafactor adagrad adam adamax adamaxw adamw adan amsgrad fromage lamb
    lars lbfgs lion noisy_sgd novograd optimistic_adam optimistic_adam_v2
    optimistic_gradient_descent polyak_sgd radam rmsprop rprop sgd sign_sgd signum sm3 yogi
""".split()  # noqa: SIM905
"""The functions of optax that go by their names, in settings and in model files."""


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(value))  # type: ignore[call-overload]


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_seed(value: Any) -> bool:
    in_range = isinstance(value, Integral) and 0 <= int(value) < 2**32
    return in_range or isinstance(value, np.random.RandomState)


def _is_optimizer(value: Any) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2 and all(map(callable, value))
    return value in OPTIMIZERS if isinstance(value, str) else callable(value) or is_pair


def either(rule: Rule, *words: str | None) -> Rule:
    """Extend a rule with some fixed values."""

    def passes(value: Any) -> bool:
        return (isinstance(value, str | None) and value in words) or rule[0](value)

    return passes, ", ".join(map(repr, words)) + (rule[1] and f" or {rule[1]}")


NOTHING: Rule = (lambda v: False, "")
COUNT: Rule = (_is_count, "a whole number of at least 1")
POSITIVE: Rule = (lambda v: _is_number(v) and v > 0, "a number above 0")
NON_NEGATIVE: Rule = (lambda v: _is_number(v) and v >= 0, "a number of at least 0")
SHARE: Rule = (lambda v: _is_number(v) and 0 <= v < 1, "a number from 0 to below 1")
FLAG: Rule = (lambda v: isinstance(v, bool | np.bool_), "True or False")
WIDTHS: Rule = (
    lambda v: isinstance(v, tuple | list) and all(map(_is_count, v)),
    "a tuple of layer widths, such as (64, 64)",
)
SIZE: Rule = (
    lambda v: _is_count(v) or (isinstance(v, float) and 0 < v <= 1),
    "a whole number of at least 1, or a share of the labels such as 0.5",
)
MODEL: Rule = (
    lambda v: hasattr(v, "fit") and hasattr(v, "get_params") and not isinstance(v, type),
    "a scikit-learn estimator",
)

RULES: dict[str, Rule] = {
    "alpha": NON_NEGATIVE,
    "batch_size": COUNT,
    "data_parallel": FLAG,
    "decoder_hidden": WIDTHS,
    "delta": either((callable, "a JAX function"), "sqrt", "identity"),
    "dropout": SHARE,
    "feature_hidden": WIDTHS,
    "final_rate": (lambda v: _is_number(v) and 0 <= v <= 1, "a number from 0 to 1"),
    "hidden": WIDTHS,
    "l2": NON_NEGATIVE,
    "learning_rate": POSITIVE,
    "n_components": either(SIZE, None),
    "n_factors": COUNT,
    "n_neighbors": COUNT,
    "n_steps": either(COUNT, None),
    "optimizer": (_is_optimizer, "an optax optimiser, a function that makes one, or its name"),
    "parts": either((lambda v: isinstance(v, Mapping), "a dict of functions by name"), None),
    "callback": either((callable, "a function of the step and the loss terms"), None),
    "patience": either(COUNT, None),
    "random_state": either((_is_seed, "a whole number below 2**32, or a RandomState"), None),
    "scale": FLAG,
    "threshold": either((_is_number, "a number"), None, "macro_f1"),
    "validation_fraction": SHARE,
    "warm_start": FLAG,
    "verbose": either((lambda v: isinstance(v, int | np.bool_), "True or False"), "auto"),
}
"""A setting's name means the same in every estimator, so its rule is written once."""


def check_settings(estimator: Any, own_rules: Mapping[str, Rule]) -> None:
    """Raise for the first setting that breaks its rule."""
    rules = {**RULES, **own_rules}
    check_fields(estimator, **{k: rules[k] for k in estimator.get_params(deep=False) if k in rules})


def check_fields(owner: Any, /, **rules: Rule) -> None:
    """Raise for the first of these attributes that breaks its rule."""
    for name, (holds, wanted) in rules.items():
        if not holds(value := getattr(owner, name)):
            raise ValueError(
                f"{type(owner).__name__}'s {name} must be {wanted}, but it is {value!r}."
            )
