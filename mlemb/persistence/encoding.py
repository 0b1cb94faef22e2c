"""Taking a model apart into JSON, arrays, and what is the user's own.

JSON's own values stand for themselves. Everything else is an object whose ``"type"`` is a tag, or
one of the forms that ``decoding`` lists.
"""

import math
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator

from mlemb import networks
from mlemb.estimators.any_model import last_step
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.dual_encoder import DualEncoder
from mlemb.estimators.inputs import AsGiven
from mlemb.estimators.neural import Neural
from mlemb.estimators.pipeline import PIPELINES
from mlemb.functional import costs
from mlemb.functional._tracing import as_given
from mlemb.persistence import arrays, schema
from mlemb.persistence.archive import ModelFileError


def is_fitted_name(name: str) -> bool:
    """Whether an attribute's name is that of something learned."""
    return name.endswith("_") and not name.startswith("_")


def type_name(value: Any) -> str:
    """The full name of a value's class."""
    return f"{type(value).__module__}.{type(value).__qualname__}"


class _Module:
    """Stands for the user's module, which ``load`` takes again as ``encoder``."""

    def __init__(self, name: str) -> None:
        self.__name__ = name


def own_encoder(estimator: Any) -> networks.Encoder | None:
    """The trained encoder. Asking for ``fit_`` also assembles it after ``partial_fit``."""
    is_fitted = isinstance(estimator, Neural | DualEncoder) and hasattr(estimator, "fit_")
    has_one = is_fitted and isinstance(estimator.fit_.features, AsGiven)
    return estimator.model_.config.encoder if has_one else None


class Encoder:
    """Turns a model into JSON, and collects the parts that JSON only refers to.

    Attributes:
        arrays: The arrays of numbers.
        estimators: The user's scikit-learn estimators.
        functions: The user's functions, by the name of the setting that held them.
    """

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.estimators: list[Any] = []
        self.functions: dict[str, Any] = {}
        records = {tag: cls for tag, (cls, _) in schema.RECORDS.items()}
        self._tags = {
            cls: tag for tag, cls in (schema.ESTIMATORS | records | schema.FORESTS).items()
        }
        # Reversed, so that a built-in function keeps its own tag if a user's method has it too.
        self._function_tags = {id(f): tag for tag, f in reversed(schema.FUNCTIONS.items())}
        self._array_numbers: dict[int, int] = {}

    def encode(self, value: Any, name: str) -> Any:
        """Encode a value that is held in the setting, attribute or field of this name."""
        if isinstance(value, str | PurePath):
            return str(value)
        value = (
            costs.get(as_given(value.function)) if type(value) is costs.Custom else as_given(value)
        )
        if isinstance(value, np.generic):
            return {"type": "scalar", "array": self._array(np.asarray(value), name)}
        if value is None or isinstance(value, bool | int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else {"type": "float", "text": str(value)}
        if isinstance(value, np.ndarray | jax.Array | pd.DataFrame | pd.Series):
            return self._array(np.asarray(value), name)
        if type(value) in self._tags:
            return self._tagged(value)
        if type(value) is FrozenEstimator:
            return {"type": "frozen", "estimator": self.encode(value.estimator, name)}
        if type(value) in PIPELINES and isinstance(last_step(value), MultiLabelClassifier):
            return self.encode_model(value)
        if isinstance(value, list):
            return [self.encode(item, name) for item in value]
        if type(value) is tuple:
            return {"type": "tuple", "items": self.encode(list(value), name)}
        if isinstance(value, Mapping) and name == "parts":
            return {"type": "dict", "items": [[k, self.encode(v, k)] for k, v in value.items()]}
        if isinstance(value, Mapping):
            return {"type": "dict", "items": self.encode(list(map(list, value.items())), name)}
        if sp.issparse(value):
            csr = sp.csr_array(value)
            parts = self.encode([csr.data, csr.indices, csr.indptr], name)
            kind = "csr_matrix" if isinstance(value, sp.spmatrix) else "csr"
            return {"type": kind, "parts": parts, "shape": list(map(int, csr.shape))}
        if isinstance(value, np.random.RandomState):
            return {"type": "random_state", "state": self.encode(value.get_state(), name)}
        if id(value) in self._function_tags:
            return {"type": "function", "tag": self._function_tags[id(value)]}
        return self._own(value, name)

    def encode_model(self, model: Any) -> Any:
        """Encode one of our estimators, or a pipeline that ends in one."""
        if type(model) not in PIPELINES:
            return self.encode(model, "model")
        steps = [[name, self.encode_model(step)] for name, step in model.steps]
        return {"type": "pipeline", "steps": steps}

    def _array(self, array: np.ndarray, name: str) -> Any:
        if array.dtype.kind in "OU":
            items = self.encode(array.ravel().tolist(), name)
            return {"type": "objects", "items": items, "shape": list(array.shape)}
        if array.dtype.kind not in arrays.KINDS:
            raise ModelFileError(f"Cannot save {name}: a model file holds no {array.dtype} array.")
        # An array that several parts share is stored once.
        index = self._array_numbers.setdefault(id(array), len(self.arrays))
        self.arrays += [array] * (index == len(self.arrays))
        return {"type": "array", "index": index}

    def _tagged(self, value: Any) -> Any:
        tag = self._tags[type(value)]
        if tag in schema.RECORDS:
            fields = {key: getattr(value, name) for key, name in schema.field_names(tag).items()}
            # Only training needs a method's replaced parts, and takes them from the settings.
            fields |= {"parts": ()} if tag.endswith(".config") and "parts" in fields else {}
            if tag == "encoder" and type(value.module) not in self._tags:
                fields["module"] = self.functions.setdefault("encoder", _Module(value.name))
            for key, part in fields.items() if tag.startswith("own.") else ():
                is_odd_dict = isinstance(part, Mapping) and type(part) is not dict
                if is_odd_dict or isinstance(part, pd.DataFrame | pd.Series):
                    raise ModelFileError(
                        f"Cannot save {key}: a {type_name(part)} would come back as a plain "
                        "array or dict. Keep it as one."
                    )
            return {"type": tag, "fields": self._named(fields)}
        settings = value.get_params(deep=False)
        settings.pop("callback", None)
        if trained := own_encoder(value):
            # The weights that it began with would double the file, so the trained ones stand in.
            is_bare = not isinstance(value.encoder, networks.Encoder)
            settings["encoder"] = _Module(trained.name) if is_bare else trained
        if tag in schema.FORESTS:
            # Only the user's choices, since scikit-learn's defaults and their spellings change.
            defaults = type(value)().get_params(deep=False)
            chosen = {k: v for k, v in settings.items() if repr(v) != repr(defaults[k])}
            return {"type": tag, "settings": self._named(chosen)}
        fitted = {name: part for name, part in vars(value).items() if is_fitted_name(name)}
        node = {"type": tag, "settings": self._named(settings), "fitted": self._named(fitted)}
        # set_output has no public getter.
        output = getattr(value, "_sklearn_output_config", {}).get("transform")
        return node | ({"output": output} if output else {})

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.encode(value, name) for name, value in values.items()}

    def _own(self, value: Any, name: str) -> Any:
        if isinstance(value, _Module):
            return {"type": "own_function", "name": "encoder"}
        if name == "cost" and callable(value):
            for registered, cost in costs.REGISTERED.items():
                if cost == costs.get(value):
                    return {"type": "function", "tag": f"own.cost.{registered}"}
        if isinstance(value, costs.Cost):
            self.functions.setdefault("cost", value)
            return {"type": "own_cost"}
        is_ours = type_name(value).startswith("mlemb.") or isinstance(value, MultiLabelClassifier)
        if not is_ours and hasattr(value, "get_params"):
            self.estimators.append(value)
            return {"type": "own_estimator", "index": len(self.estimators) - 1}
        if not is_ours and (callable(value) or isinstance(value, optax.GradientTransformation)):
            # A setting and the config field that it fills have one name, so one argument serves.
            name = name.rstrip("_")
            if self.functions.setdefault(name, value) != value:
                raise ModelFileError(f"Cannot save two different functions as {name}.")
            return {"type": "own_function", "name": name}
        raise ModelFileError(
            f"Cannot save {name}: a model file holds no {type_name(value)}. A method or a member "
            "of your own needs mlemb.register, whose holds= lists any further dataclasses."
        )
