"""Putting a model together again. Only what the schema lists is ever constructed."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator

from mlemb.data.errors import show, show_some
from mlemb.estimators.pipeline import ClassifierPipeline
from mlemb.functional import costs
from mlemb.persistence import schema
from mlemb.persistence.archive import ModelFileError, Reader
from mlemb.persistence.encoding import is_fitted_name


def array_name(index: int) -> str:
    """The member that holds an array."""
    return f"arrays/{index}.npy"


class Decoder:
    """The inverse of ``Encoder``, given the file and the user's own estimators and functions.

    ``copies`` are the user's copies of pretrained models, by their tag.
    """

    def __init__(
        self,
        reader: Reader,
        estimators: list[Any],
        functions: Mapping[str, Any],
        copies: Mapping[str, Any] | None = None,
    ) -> None:
        self._reader, self._estimators, self._functions = reader, estimators, functions
        self._copies = copies or {}
        # An array that a file mentions many times takes its memory once.
        self._array = cache(reader.array)

    def decode(self, node: Any) -> Any:
        """The value that a piece of JSON stands for."""
        if isinstance(node, list):
            return [self.decode(item) for item in node]
        if not isinstance(node, dict):
            return node
        match node["type"]:
            case "array":
                return self._array(array_name(node["index"]))
            case "scalar":
                return self.decode(node["array"])[()]
            case "objects":
                return np.fromiter(self.decode(node["items"]), object).reshape(node["shape"])
            case "float":
                return float(node["text"])
            case "tuple":
                return tuple(self.decode(node["items"]))
            case "dict":
                return dict(self.decode(node["items"]))
            case "csr" | "csr_matrix" as kind:
                matrix = sp.csr_array(tuple(self.decode(node["parts"])), tuple(node["shape"]))
                matrix.check_format()
                return matrix if kind == "csr" else sp.csr_matrix(matrix)
            case "random_state":
                return _random_state(self.decode(node["state"]))
            case "frozen":
                return FrozenEstimator(self.decode(node["estimator"]))
            case "pipeline":
                return ClassifierPipeline([(k, self.decode(step)) for k, step in node["steps"]])
            case "function" if node["tag"] in schema.FUNCTIONS:
                return schema.FUNCTIONS[node["tag"]]
            case "function":
                raise self._unknown_tag(node["tag"], "the unknown function")
            case "own_cost":
                return costs.get(self._functions["cost"])
            case "own_function":
                return self._functions[node["name"]]
            case "own_estimator":
                return self._estimators[node["index"]]
            case tag if tag in self._copies:
                copy = self._copies[tag]
                stored = self._construct(type(copy), node["fields"])
                if copy.checksum != stored.checksum:
                    raise ModelFileError(
                        f"it was fitted with the {tag.replace('_', ' ')} {show(stored.name)}, and "
                        f"{copy.name} has other files. Pass a copy of the same one"
                    )
                # The settings that the model was fitted with stay.
                moved = replace(stored, name=copy.name, revision=copy.revision)
                return copy if moved == copy else moved
            case tag if tag in schema.RECORDS:
                names = schema.field_names(tag)
                fields = {names.get(key, key): part for key, part in node["fields"].items()}
                return self._construct(schema.RECORDS[tag][0], fields)
            case tag if tag in schema.ESTIMATORS:
                return self._estimator(schema.ESTIMATORS[tag], node)
            case tag if tag in schema.FORESTS:
                return self._forest(schema.FORESTS[tag], node["settings"])
            case tag:
                raise self._unknown_tag(tag, "a part of the unknown type")

    def _unknown_tag(self, tag: str, what: str) -> ModelFileError:
        if not tag.startswith("own."):
            return self._reader.newer(f"{what} {show(tag)}")
        return ModelFileError(
            f"it needs the registered {show(tag.split('.')[2])}. First import the module that "
            "registers it, or give that to the command as --plugin"
        )

    def _construct(self, cls: type, fields: Mapping[str, Any]) -> Any:
        if unknown := _unknown(cls, fields):
            raise self._reader.newer(f"the unknown {show_some(unknown)} in a {cls.__name__}")
        return cls(**{name: self.decode(node) for name, node in fields.items()})

    def _estimator(self, cls: type, node: Mapping[str, Any]) -> Any:
        estimator = self._construct(cls, node["settings"])
        for name, part in node["fitted"].items():
            if not is_fitted_name(name):
                raise ModelFileError(f"it is damaged: {show(name)} is no fitted attribute")
            vars(estimator)[name] = self.decode(part)
        return estimator.set_output(transform=node["output"]) if "output" in node else estimator

    def _forest(self, cls: type, settings: Mapping[str, Any]) -> Any:
        if unknown := _unknown(cls, settings):
            warnings.warn(
                f"This scikit-learn's {cls.__name__} has no {show_some(unknown)}. The model "
                "predicts as it did, but a new fit would go without.",
                stacklevel=2,
            )
        return self._construct(cls, {k: v for k, v in settings.items() if k not in unknown})


def _unknown(cls: type, fields: Mapping[str, Any]) -> list[str]:
    return sorted(set(fields) - set(inspect.signature(cls).parameters))


def _random_state(state: tuple[Any, ...]) -> np.random.RandomState:
    # NumPy does not check the position, and would read outside the key.
    if not 0 <= state[2] <= len(state[1]) == 624:
        raise ModelFileError("it is damaged: its random_state is invalid")
    generator = np.random.RandomState(0)
    generator.set_state(state)
    return generator
