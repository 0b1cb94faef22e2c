"""Measuring a fitted estimator on validation and test rows."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from mlemb.estimators.any_model import label_scores
from mlemb.experiments.measures import Measure
from mlemb.experiments.planning import decides_for_any_cost
from mlemb.functional import costs, metrics

_THRESHOLDS = 50


class Rule(NamedTuple):
    """Predict the labels scored above ``threshold`` and, with ``always_top``, the best one."""

    threshold: Any
    always_top: Any

    def __call__(self, scores: Any) -> Any:
        """Apply the rule to scores of shape ``[n, L]``, in NumPy or JAX."""
        is_top = np.arange(scores.shape[1])[None] == scores.argmax(1)[:, None]
        return (scores > self.threshold) | (is_top & self.always_top)


def choose_rule(truth: np.ndarray, scores: np.ndarray, cost: costs.Cost) -> Rule:
    """The rule of least mean cost on the given rows."""
    # Even steps suit probabilities, and quantiles find the few low ones that rare labels have.
    fractions = np.linspace(0, 1, _THRESHOLDS + 1)
    steps = scores.min() + fractions * np.ptp(scores)
    below_all = np.nextafter(np.float32(scores.min()), np.float32(-np.inf))
    levels = np.unique([*steps, *np.quantile(scores, fractions), below_all]).astype(np.float32)
    levels = np.resize(levels, 2 * len(fractions) + 1)
    rules = Rule(np.tile(levels, 2), np.repeat([False, True], len(levels)))
    best = int(np.argmin(_costs_of(rules, truth, scores, cost.for_labels(truth.shape[1]))))
    return Rule(rules.threshold[best], rules.always_top[best])


@jax.jit
def _costs_of(rules: Rule, truth: jax.Array, scores: jax.Array, cost: costs.Cost) -> jax.Array:
    truth = jnp.asarray(truth, float)
    return jax.lax.map(lambda rule: metrics.mean_cost(truth, rule(scores), cost=cost), rules)


@dataclass
class Part:
    """Held-out rows, and an estimator's outputs for them, each computed and timed once."""

    estimator: Any
    X: Any
    Y: np.ndarray
    training_labels: np.ndarray
    _outputs: dict[Any, tuple[np.ndarray, float]] = field(default_factory=dict)

    def scores(self) -> tuple[np.ndarray, float]:
        """Each label's score, and the seconds that took."""
        return self._once("scores", lambda: label_scores(self.estimator, self.X))

    def sets(self, cost: costs.Cost | None) -> tuple[np.ndarray, float]:
        """The predicted labels, and the seconds that took."""
        if cost is not None and decides_for_any_cost(self.estimator):
            sets, seconds = self._once(cost, lambda: self.estimator.predict(self.X, cost=cost))
        else:
            sets, seconds = self._once("sets", lambda: self.estimator.predict(self.X))
        if not np.isin(sets, (0, 1)).all():
            raise ValueError("predict gave values other than 0 and 1. Set tune_threshold.")
        return sets == 1, seconds

    def _once(self, key: Any, compute: Callable[[], Any]) -> tuple[np.ndarray, float]:
        if key not in self._outputs:
            start = time.perf_counter()
            output = compute()
            output = np.asarray(output.toarray() if sp.issparse(output) else output)
            seconds = time.perf_counter() - start
            output = output[:, None] if output.ndim == 1 else output
            if output.shape != self.Y.shape or not np.isfinite(output).all():
                raise ValueError(
                    f"Expected finite outputs of shape {self.Y.shape}, but got shape "
                    f"{output.shape}, with {np.sum(~np.isfinite(output))} that are not finite."
                )
            self._outputs[key] = output, seconds
        return self._outputs[key]


def score(
    measures: Sequence[Measure], test: Part, validation: Part | None, tune_threshold: bool
) -> dict[str, dict[str, float]]:
    """For each measure its ``test`` and ``validation`` values, and what else is known of it."""
    found: dict[str, dict[str, float]] = {}
    rules: dict[costs.Cost | None, Rule] = {}
    for measure in measures:
        entry = found[measure.name] = {}
        rule = None
        if tune_threshold and validation is not None and measure.kind != "scores":
            if measure.cost not in rules:
                scores = validation.scores()[0].astype(np.float32)
                rules[measure.cost] = choose_rule(validation.Y, scores, measure.cost or costs.f1)
            rule = rules[measure.cost]
            entry |= {"threshold": float(rule.threshold), "always_top": bool(rule.always_top)}
        entry["test"], entry["predict_seconds"] = _evaluate(measure, test, rule)
        if validation is not None:
            entry["validation"] = _evaluate(measure, validation, rule)[0]
        if measure.kind == "cost" and rule is None and hasattr(test.estimator, "expected_cost"):
            risks = test.estimator.expected_cost(test.X, cost=measure.cost)
            entry["expected"] = float(np.mean(risks))
        if not np.isfinite(list(entry.values())).all():
            raise ValueError(f"{measure.name} is not finite on the held-out rows.")
    return found


def _evaluate(measure: Measure, part: Part, rule: Rule | None) -> tuple[float, float]:
    output, seconds = part.scores() if rule or measure.kind == "scores" else part.sets(measure.cost)
    output = rule(output.astype(np.float32)) if rule else output
    return measure(part.Y, output, part.training_labels), seconds
