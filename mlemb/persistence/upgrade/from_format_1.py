"""Format 1 had loose attributes in place of a ``Fit``, and left some numbers to the code."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import logit

Decode = Callable[[Any], Any]


def upgraded(node: dict[str, Any], decode: Decode) -> Any:
    """One node in format 2, given that its parts are."""
    match node:
        case {"type": "scaler", "fields": old}:
            return record("scaler", **old, tail=4.0)
        case {"type": "kernel_ridge.regressor", "fields": old}:
            return _pure("kernel_ridge.predict", old["model"])
        case {"type": "mincost.joint", "fields": old}:
            return _joint(old, decode(old["params"]), logit(decode(old["prior"])))
        case {"type": "mincost.forest", "fields": old}:
            return record("member.forest", **old, floor=floor(decode(old["prior"])), smoothing=1e-3)
        case {"type": "mincost.user", "fields": old}:
            own = floor(decode(old["prior"])[decode(old["varies"])])
            return record("member.wrapped", **old, floor=own, limit=6.0)
        case {"type": tag, "fitted": {"model_": _} as fitted}:
            fitted["fit_"] = _fit(tag, fitted, decode)
    return node


def _fit(tag: str, fitted: dict[str, Any], decode: Decode) -> Any:
    """Take the parts of a fit out of an estimator's attributes."""
    model, features = fitted.pop("model_"), fitted.pop("scaler_") or record("unscaled")
    if tag == "mincost":
        (members, decoder), model = _blend(model["fields"], fitted.pop("member_"), decode), None
    elif tag in ("facle", "clems"):
        regressor = fitted.pop("regressor_") or _pure("facle.embed_features", model)
        if regressor["type"] == "own_estimator":
            regressor = record("member.regressor", model=regressor)
        codes, sets = fitted["embedding_"], fitted["candidates_"]
        members = {"regressor": regressor}
        decoder = record("decoder.nearest", codes=codes, candidates=sets, n_compared=256)
        if weigher := fitted.pop("weigher_"):
            cost = model["fields"]["config"]["fields"]["cost"]
            decoder = record("decoder.search", weigher=weigher, cost=cost)
    elif model["type"] == "br.per_label":
        model, members, decoder = None, {"model": model}, record("decoder.threshold")
    else:
        members = {"model": _pure(model["type"].replace(".model", ".scores"), model)}
        decoder = record("decoder.threshold")
    return record("fit", features=features, members=named(members), decoder=decoder, model=model)


def _blend(old: dict[str, Any], on_host: Any, decode: Decode) -> tuple[dict[str, Any], Any]:
    """The columns of evidence were the kernels', the networks', and the host member's."""
    prior, n_kernels = decode(old["stack"]["fields"]["prior"]), len(old["kernels"]["items"])
    found = {
        "kernel": n_kernels and record("member.kernel", models=old["kernels"], floor=floor(prior)),
        "network": old["networks"]
        and record("member.network", params=old["networks"], prior=prior),
        "forest" if on_host and on_host["type"] == "member.forest" else "estimator": on_host,
    }
    members = {name: member for name, member in found.items() if member}
    columns = ["kernel"] * n_kernels + [name for name in members if name != "kernel"]
    model = record("mincost.model", stack=old["stack"], joint=old["joint"])
    return members, record("decoder.least_cost", model=model, columns=columns)


def _joint(old: dict[str, Any], moves: dict[str, Any], base: np.ndarray) -> Any:
    """Format 1 held the moves that the fit had made, and not the terms that they led to."""
    slope, size = np.exp(moves["slope"] / 4), np.sum(1 / (1 + np.exp(-base)))
    offsets = (1 - slope) * base + moves["shift"] + moves["prior"] / 4 * (base - base.mean())
    spread = (np.arange(len(moves["sizes"]), dtype=np.float32) - size) ** 2 / (1 + size)
    return record(
        "mincost.joint",
        slope=slope,
        offsets=offsets + moves["bias"] / 2,
        log_size_weights=np.clip(2 * moves["sizes"] + moves["spread"] / 4 * spread, -20, 20),
        boost=np.array([-1, 1, 0.7], "f") + np.array([2, 0.5, 0.5], "f") * moves["boost"],
        seen=old["seen"],
        log_expected=old["log_expected"],
    )


def floor(prior: np.ndarray) -> np.ndarray:
    """The floor that both releases gave labels of these frequencies."""
    return 0.2 * np.sqrt(prior * (1 - prior)) + 2e-4


def _pure(function: str, model: Any) -> Any:
    return record("member.pure", function={"type": "function", "tag": function}, model=model)


def record(tag: str, **fields: Any) -> dict[str, Any]:
    """The node of a dataclass."""
    return {"type": tag, "fields": fields}


def named(parts: dict[str, Any]) -> dict[str, Any]:
    """The node of a dict."""
    return {"type": "dict", "items": [list(pair) for pair in parts.items()]}
