"""What each member and stage of MinCostClassifier buys, on development splits.

    python -m benchmarks.ablation [--problems yeast,copies] [--seeds 100-104]

Each problem's members are fitted once. A variant then leaves one part out, or adds a member that is
not a default, and fits the stack and the joint model again. Runs that the output holds are skipped.
"""

import argparse
import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.metrics import average_precision_score

import mlemb
from benchmarks.figures import FOLDER
from benchmarks.generated.problems import PROBLEMS, generate
from benchmarks.result_file import ResultFile
from benchmarks.text import corpora
from mlemb.blend import fitting, stacking
from mlemb.cli.shared import names, numbers
from mlemb.estimators.least_cost import LeastCost
from mlemb.functional import costs
from mlemb.members import duplicates

TABLES = ["emotions", "birds", "medical", "cal500", "scene", "yeast", "enron"]
COSTS = ["hamming", "f1", "rank"]


class Problem(NamedTuple):
    """The arguments of ``fit``, a model's losses on new rows, and the model's settings."""

    training: tuple[Any, ...]
    losses: Callable[[Any], dict[str, float]]
    settings: dict[str, Any]


def _costs(X: Any, Y: np.ndarray, model: Any) -> dict[str, float]:
    return {name: float(costs.get(name)(Y, model.predict(X, name)).mean()) for name in COSTS}


def _table(name: str, seed: int) -> Problem:
    data = mlemb.data.load(name)
    train, test = np.array_split(np.random.default_rng(seed).permutation(len(data.Y)), 2)
    return Problem((data.X[train], data.Y[train]), partial(_costs, data.X[test], data.Y[test]), {})


def _generated(name: str, seed: int) -> Problem:
    found = generate(name, seed)

    def losses(model: Any) -> dict[str, float]:
        return {cost: found.cost(model.predict(found.X_test, cost), cost) for cost in COSTS}

    return Problem((found.X, found.Y, found.weights), losses, {})


def _hierarchy(name: str, seed: int) -> Problem:
    folder = Path(os.environ["MLEMB_DATA"], "hierarchies")
    train, test = (mlemb.data.load(folder / f"{name}.{part}.arff") for part in ("train", "valid"))
    imputer = SimpleImputer().fit(train.X)

    def losses(model: Any) -> dict[str, float]:
        p = model.predict_proba(imputer.transform(test.X))
        return {"1 / AU(PRC)": 1 / average_precision_score(test.Y.ravel(), p.ravel())}

    Y = pd.DataFrame(train.Y, columns=train.label_names)
    return Problem((imputer.transform(train.X), Y), losses, {"rules": train.rules})


def _text(name: str, seed: int) -> Problem:
    corpus = getattr(corpora, name)(develop=True)
    some = np.random.default_rng(seed).permutation(len(corpus.Y))[:3000]
    Y = pd.DataFrame(corpus.Y[some], columns=corpus.label_names)
    losses = partial(_costs, corpus.test_texts, corpus.Y_test)
    return Problem(([corpus.texts[row] for row in some], Y), losses, {})


MAKERS = dict.fromkeys(TABLES, _table) | dict.fromkeys(PROBLEMS, _generated)
MAKERS |= {"eisen_FUN": _hierarchy, "goemotions": _text}


def variants(problem: Problem, seed: int) -> Iterator[tuple[str, Any]]:
    """Fitted models: the default as ``"all"``, and each with one part less or more."""
    model = mlemb.MinCostClassifier(random_state=seed, verbose=False, **problem.settings)
    with patch.object(fitting, "combine", wraps=fitting.combine) as combine:
        yield "all", model.fit(*problem.training)
    key, plan, sample, evidence = combine.call_args.args

    def refitted(
        members: Any = evidence.members, scores: Any = evidence.scores, **changes: Any
    ) -> Any:
        changed = evidence._replace(members=members, scores=scores)
        found = fitting.combine(key, dataclasses.replace(plan, **changes), sample, changed).model
        return with_parts(found.members, found.stack, found.joint)

    def with_parts(members: Any, *decoder: Any) -> Any:
        other = copy.copy(model)
        other.fit_ = dataclasses.replace(model.fit_, members=members, decoder=LeastCost(*decoder))
        return other

    for name, found in evidence.scores.items():
        # A constant column does not count, so every variant has the programs of the default.
        yield f"without {name}", refitted(scores=evidence.scores | {name: 0 * found})
        for column in range(found.shape[2] - 2 if name == "kernel" else 0):
            masked = found * (np.arange(found.shape[2]) != column)
            yield f"without kernel {column + 1}", refitted(scores=evidence.scores | {name: masked})
    if "kernel" in evidence.scores and model.fit_.members["kernel"].models[-1].scales is not None:
        found = evidence.scores["kernel"]
        masked = found * (np.arange(found.shape[2]) < found.shape[2] - 2)
        yield "without the relevance kernels", refitted(scores=evidence.scores | {"kernel": masked})
    if "kernel" in evidence.scores and plan.boosts_sets and sample.labels.shape[1] < 64:
        linear, found = fitting._cross_fit(key, mlemb.members.Linear(), sample)
        added = (
            evidence.members | {"linear": linear},
            evidence.scores | {"linear": found[..., None]},
        )
        yield "with linear", refitted(*added)
    with patch.multiple(stacking, _LABEL_PENALTY=1e9, _BIAS_PENALTY=1e9):
        yield "without each label's own weights", refitted()
    if plan.boosts_sets:
        stack, joint = model.model_.stack, model.model_.joint
        independent = joint.replace(
            slope=np.float32(1),
            offsets=0 * joint.offsets,
            log_size_weights=0 * joint.log_size_weights,
            log_boosts=np.full_like(joint.log_boosts, -1e30),
        )
        yield "without the joint model", with_parts(evidence.members, stack, independent)
    if np.ptp(sample.weights):
        with patch.object(fitting, "evened", lambda weights, labels: weights):
            yield "without evening the weights", refitted()
    if sample.groups is not None:
        with patch.object(duplicates, "held_together", return_value=None):
            yield "without finding duplicates", copy.copy(model).fit(*problem.training)


def changes(rows: pd.DataFrame) -> pd.DataFrame:
    """By problem and variant, the percentage by which the losses rise, in geometric mean."""
    losses = rows.pivot_table("loss", ["problem", "seed", "metric"], "variant", sort=False)
    logs = np.log(losses.div(losses.pop("all"), axis=0))
    return 100 * np.expm1(logs.groupby("problem", sort=False).mean())


def main() -> None:
    """Measure what the output lacks."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--problems", type=names, default=list(MAKERS))
    parser.add_argument("--seeds", type=numbers, default=[100])
    parser.add_argument("--output", type=Path, default=FOLDER / "results" / "ablation.csv")
    arguments = parser.parse_args()
    output = ResultFile(arguments.output, ("problem", "variant", "seed"))
    for name, seed in itertools.product(arguments.problems, arguments.seeds):
        if not output.holds(name, "all", seed):
            problem = MAKERS[name](name, seed)
            rows = [
                (name, variant, seed, *measured)
                for variant, model in variants(problem, seed)
                for measured in problem.losses(model).items()
            ]
            output.record(pd.DataFrame(rows, columns=[*output.keys, "metric", "loss"]))
    print(changes(pd.read_csv(arguments.output)).T.round(1).to_string())


if __name__ == "__main__":
    main()
