"""What is exported: a function of one row, and the description that its host step needs."""

import dataclasses
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy.sparse as sp
from jax import Array, ShapeDtypeStruct
from jax.scipy.special import logit
from sklearn.pipeline import Pipeline

from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.fit import Goal
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.least_cost import of_given_logits
from mlemb.estimators.mincost import MinCostClassifier
from mlemb.estimators.predictor import Predictor, predictor
from mlemb.estimators.triage import Triage
from mlemb.estimators.validation import check_count
from mlemb.exporting import features, pretrained
from mlemb.features.inputs import Inputs
from mlemb.features.table_encoder import TableEncoder
from mlemb.features.table_notes import notes_of
from mlemb.persistence.upgrade import retired
from mlemb.serving import columns
from mlemb.serving.model import BLOCK, FORMAT

_MANY_LABELS, _TOP_K = 10_000, 100


def refuse(what: str) -> NoReturn:
    """Name the part of a model that no export can hold."""
    raise ValueError(f"Cannot export {what}.")


@dataclass(frozen=True)
class Program:
    """A model, taken apart.

    Attributes:
        table: The encoder of its table, if it has one.
        estimator: Its classifier.
        cost: The cost to decide for, if it is not the estimator's.
        k: How many of the best labels it gives, or None for all in their order.
    """

    table: TableEncoder | None
    estimator: Any
    cost: Any
    k: int | None

    @classmethod
    def of(cls, model: Any, cost: Any, top_k: int | None) -> Self:
        """Take a model apart, and refuse the parts that only the host can run."""
        *steps, last = [step for _, step in model.steps] if isinstance(model, Pipeline) else [model]
        if isinstance(last, Triage):
            refuse("a Triage's thresholds. Its estimator_ can be exported without them")
        table = steps.pop(0) if steps and isinstance(steps[0], TableEncoder) else None
        if steps or not isinstance(last, MultiLabelClassifier):
            kind = type([*steps, last][0]).__name__
            refuse(f"{kind}: an export holds an mlemb classifier, and a TableEncoder before it")
        _check_parts(last, table)
        if cost is not None and not isinstance(last, MinCostClassifier):
            raise ValueError(f"A {type(last).__name__} cannot weigh costs anew. Leave out cost.")
        top_k = _TOP_K if top_k is None and last.n_labels_ > _MANY_LABELS else top_k
        k = None if top_k is None else min(check_count(top_k, "top_k"), last.n_labels_)
        return cls(table, last, cost, k)

    @cached_property
    def columns(self) -> list[Any]:
        """The encodings of the columns that are used. A model of arrays has none."""
        if self.table is not None:
            return [column for column in self.table.columns_ if column.features]
        return [columns.RawText("text")] * getattr(self.estimator.fit_.features, "n_texts", 0)

    @cached_property
    def widths(self) -> dict[str, int]:
        """How many numbers each column gives."""
        return {c.name: len(c.features) for c in self.columns if not isinstance(c, columns.RawText)}

    @property
    def outputs(self) -> list[str]:
        """The names of the outputs."""
        scores = "probabilities" if hasattr(self.estimator, "predict_proba") else "scores"
        return ["labels", scores] + ["indices"] * bool(self.k)

    @property
    def needs_remainders(self) -> bool:
        """Whether a feature varies little for its size, as epoch seconds do."""
        return not all(s.as_function().suits_float32 for s in features.scalers(self._features))

    def inputs(self) -> dict[str, ShapeDtypeStruct]:
        """The shapes of a batch of any size, by name."""
        (batch, blocks), fitted = jax.export.symbolic_shape("batch, blocks"), self._features
        if isinstance(fitted, AsGiven):
            dtype = jax.dtypes.canonicalize_dtype(fitted.like.dtype)
            return {"features": ShapeDtypeStruct((batch, *fitted.like.shape[1:]), dtype)}
        n_texts, found = getattr(fitted, "n_texts", 0), {}
        if width := self.estimator.n_features_in_ - n_texts:
            found["features"] = ShapeDtypeStruct((batch, width), np.float32)
        if self.widths and self.needs_remainders:
            found["remainders"] = found["features"]
        if n_texts:
            found["terms"] = ShapeDtypeStruct((batch, blocks, BLOCK), np.int32)
            found["counts"] = ShapeDtypeStruct((batch, blocks, BLOCK), np.float32)
        if (tokenizer := pretrained.tokenizer(self.estimator.fit_)) is not None:
            found["token_ids"] = ShapeDtypeStruct((batch, tokenizer.max_tokens), np.int32)
        if self._averaged:
            found["blanks"] = ShapeDtypeStruct((batch, len(self._averaged)), bool)
        return found

    def about(self) -> dict[str, Any]:
        """The names of the labels and the columns, and all that ``serving.Encoder`` needs."""
        layout, inputs = getattr(self.estimator, "layout_", {}), self.inputs()
        names = getattr(self.estimator, "feature_names_in_", layout.get("feature_names", []))
        keys = [column.name for column in getattr(self.table, "columns_", self.columns)]
        # An encoder that saw a file as an array has only numbered its columns.
        is_numbered = len(names) == len(keys) and not hasattr(self.table, "feature_names_in_")
        names = names if not keys or (self.table and is_numbered) else keys
        numbers = [c for c in self.columns if isinstance(c, columns.Number)]
        plain = [c.name for c in numbers if c.decimal == "." and not c.unit]
        tokenizer = pretrained.tokenizer(self.estimator.fit_)
        return {
            "format": FORMAT,
            "label_names": self.estimator._label_names,
            "column_names": [*map(str, names)],
            "keys": keys,
            "inputs": [*inputs],
            "dtype": next(iter(inputs.values())).dtype.name,
            "encodings": [(type(c).__name__, _plain_fields(c)) for c in self.columns],
            "numeric_columns": layout.get("numeric_columns", plain),
            "decimal": layout.get("decimal"),
            "separator": layout.get("separator"),
            "n_buckets": getattr(self._features, "n_buckets", 0),
            "tokenizer": tokenizer and _plain_fields(tokenizer),
            "averaged_if_blank": self._averaged,
        }

    def __call__(self, row: dict[str, Array]) -> tuple[Array, ...]:
        """The outputs for one row of the inputs."""
        if "blanks" not in row:
            return self._decoded(self._predictor.decoder, self._evidence(row))
        return jax.lax.cond(row["blanks"].any(), self._with_blanks, self.without_blanks, row)

    def without_blanks(self, row: dict[str, Array]) -> tuple[Array, ...]:
        """The outputs for a row whose cells are taken as they are."""
        return self({name: part for name, part in row.items() if name != "blanks"})

    def as_table(self, rows: list[dict[str, Any]]) -> Any:
        """Raw rows in the form that the model's first step takes."""
        if self.table is None:
            return [row["text"] for row in rows]
        table = pd.DataFrame(rows, columns=[column.name for column in self.table.columns_])
        return table if hasattr(self.table, "feature_names_in_") else table.to_numpy()

    @property
    def _features(self) -> Any:
        return self.estimator.fit_.features

    @cached_property
    def _predictor(self) -> Predictor:
        with jax.ensure_compile_time_eval():
            fit = pretrained.with_pure_members(self.estimator.fit_)
            return predictor(fit, "predict", self.estimator._goal(self.cost))

    @cached_property
    def _averaged(self) -> list[str]:
        """The columns for whose blank cells the estimator averages over likely values."""
        likely = getattr(self.table, "rarely_blank_", {})
        averages = isinstance(self.estimator, MinCostClassifier)
        return [name for name in self.widths if averages and likely.get(name) is not None]

    def _evidence(self, row: dict[str, Array]) -> Any:
        return self._predictor.evidence(Inputs(features.transform(self._features, row)))

    def _decoded(self, decoder: Any, evidence: Any) -> tuple[Array, ...]:
        goal = self._predictor.goal
        labels = decoder.predict(evidence, goal)[0]
        if self.k is None:
            return labels, getattr(decoder, self.outputs[1])(evidence, goal)[0]
        indices, scores = decoder.top_k(evidence, goal, self.k)
        return labels[indices[0]], scores[0], indices[0]

    def _with_blanks(self, row: dict[str, Array]) -> tuple[Array, ...]:
        assert self.table is not None
        with warnings.catch_warnings(action="ignore"):
            each = notes_of(self.table.transform(self.as_table([{}]))).stand_ins
        exact = sp.vstack([sp.csr_array(getattr(X, "table", X)) for X in each]).toarray()
        likely = {
            "features": np.float32(exact),
            "remainders": np.float32(exact - np.float32(exact)),
        }
        places = [self._averaged.index(c) if c in self._averaged else -1 for c in self.widths]
        is_blank = jnp.append(row["blanks"], False)[np.repeat(places, [*self.widths.values()])]

        def probabilities(draw: dict[str, Array]) -> Array:
            filled = {key: jnp.where(is_blank, draw[key], row[key]) for key in draw if key in row}
            return self._predictor.decoder.probabilities(self._evidence(row | filled), Goal())

        p = jax.lax.map(probabilities, likely).mean(0)
        given = {"given": logit(p.clip(1e-12, 1 - 1e-7))[..., None]}
        return self._decoded(of_given_logits(self._predictor.decoder.joint), given)


def _check_parts(estimator: Any, table: TableEncoder | None) -> None:
    fit = pretrained.with_pure_members(estimator._fitted)
    if getattr(estimator, "image_model_", None) is not None:
        refuse("an image_model")
    if any(type(p).__module__ == retired.__name__ for p in (fit.features, *fit.members.values())):
        refuse("the parts that this model has from an earlier release. Fit it again")
    if fit.host_parts:
        refuse(f"{' and '.join(fit.host_parts)}, which only the host can run")
    if not hasattr(fit.features, "as_function"):
        refuse(f"the features {type(fit.features).__name__}, which only the host can make")
    if isinstance(fit.features, AsGiven) and not isinstance(fit.features.like, np.ndarray):
        refuse("an encoder that takes more than one array")
    if table is None and getattr(fit.features, "n_texts", 0) > 0 and estimator.n_features_in_ > 1:
        refuse("a model of a table without its TableEncoder. Export a Pipeline of the two")
    for column in getattr(table, "columns_", ()):
        if column.features and type(column).__name__ not in columns.KINDS:
            refuse(f"the {column.kind} column {column.name!r}")


def _plain_fields(column: Any) -> dict[str, Any]:
    fields = dataclasses.asdict(column).items()
    return {k: v.tolist() if isinstance(v, np.ndarray | np.generic) else v for k, v in fields}
