"""A pretrained text model, frozen or fine-tuned, as a part of the function of one row."""

from dataclasses import replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import Array

from mlemb.estimators.fit import Fit
from mlemb.members.regressors import PureModel
from mlemb.members.tuned import Tuned

_LENGTHS = (32, 128)


class _OfTokens(PureModel):
    view: ClassVar[str] = "texts"


def with_pure_members(fit: Fit) -> Fit:
    """With a member in JAX for a fine-tuned text model. It takes the row's token ids."""
    tuned = {name: _OfTokens(_logits, model) for name, model in _tuned(fit).items()}
    return replace(fit, members=fit.members | tuned)


def tokenizer(fit: Fit) -> Any:
    """That of the fit's text model, or None."""
    if (frozen := getattr(fit.features, "model", None)) is not None:
        return frozen._contents.reader
    return next((model.reader for model in _tuned(fit).values()), None)


def embed(module: Any, params: Any, ids: Array) -> Array:
    """The vector ``[1, d]`` of one padded text. A short one skips most of its padding."""
    lengths = [*(n for n in _LENGTHS if n < len(ids)), len(ids)]
    module = module.clone(dtype=module.dtype or "float32")
    branches = [lambda n=n: module.apply({"params": params}, ids[None, :n]) for n in lengths]
    return jax.lax.switch(jnp.sum(jnp.sum(ids != module.pad_id) > jnp.array(lengths)), branches)


def _tuned(fit: Fit) -> dict[str, Any]:
    members = fit.members.items()
    return {name: m.model for name, m in members if isinstance(m, Tuned) and m.reads == "texts"}


def _logits(model: Any, ids: Array) -> Array:
    return embed(model.module, model.params, ids) @ model.head["kernel"] + model.head["bias"][None]
