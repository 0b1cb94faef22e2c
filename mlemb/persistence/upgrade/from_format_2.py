"""Format 2 had a class for each of the blend's members. They become the few general forms."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy.special import logit

from mlemb.features.tokens import to_scipy
from mlemb.functional.decoding import prices_for_f1
from mlemb.functional.sparse import SparseRows
from mlemb.persistence.upgrade.from_format_1 import Decode, floor, named, record

_SHORTLISTS = {"shortlist": "matrix", "text_shortlist": "ngrams", "keyword_shortlist": "words"}


def upgraded(node: dict[str, Any], decode: Decode) -> Any:
    """One node in format 3, given that its parts are."""
    match node:
        case {"type": "member.linear", "fields": {"coefficients": None}}:
            return "linear"
        case {"type": "member.low_rank" | "member.shortlist" as tag, "fields": {"prior": None}}:
            return tag.removeprefix("member.")
        case {"type": "member.kernel", "fields": old}:
            old |= old.get("config", {"fields": {}})["fields"] | {"gammas": old.get("gammas")}
            kept = ("gammas", "n_landmarks", "models", "floor")
            return record("member.kernels", **{key: old[key] for key in kept if key in old})
        case {"type": "kernel_ridge.model", "fields": old}:
            old["manhattan"] = bool(decode(old.get("manhattan")))
        case {"type": "mincost", "fitted": {"fit_": {"fields": fit}} as fitted}:
            _blend(fitted, fit, decode)
    return node


def _blend(fitted: dict[str, Any], fit: dict[str, Any], decode: Decode) -> None:
    old, features = fit["decoder"]["fields"], fit["features"].get("fields", {})
    members, model = dict(fit["members"]["items"]), old["model"]["fields"]
    for name, member in members.items():
        members[name] = _member(member, features, decode(fitted["n_features_in_"]), decode)
    if fit["features"]["type"] == "text_features":
        tags = [member["type"] for member in members.values()]
        features["keeps_texts"] = any(t.startswith(("own.", "member.transformer")) for t in tags)
        fit["features"] = record("ngram_features", **features)
    stack, weights = _stack(decode(named(model["stack"]["fields"])), old["columns"], members)
    joint = _joint(model["joint"]["fields"], decode)
    fit |= {"members": named(members), "decoder": record("decoder.blend", stack=stack, joint=joint)}
    results = decode(named(old["out_of_fold"]["fields"])) if old.get("out_of_fold") else {}
    summary = {"weights": weights} | {key: results.get(key, {}) for key in ("losses", "stages")}
    fitted["summary_"] = named({key: named(part) for key, part in summary.items()})
    fitted |= {"calibration_": None, "prices_": named({}), "n_effective_rows_": np.inf}
    if results:
        fitted |= _calibration(**results)


def _member(node: Any, features: dict[str, Any], n_columns: int, decode: Decode) -> Any:
    """A fitted member. What it needs of the text goes into the ``features``."""
    kind, old = node["type"].removeprefix("member."), node["fields"]
    if kind == "linear":
        both = decode(old["coefficients"])
        return record("member.linear_model", weights=both[:-1], intercepts=both[-1])
    if kind in ("ngrams", "keywords"):
        view = "ngrams" if kind == "ngrams" else "words"
        return _linear(decode(old["coefficients"]), old["intercepts"], view, old["floor"])
    if kind == "mentions":
        features["mentions"] = old["ngrams"]
        return _linear(decode(old["slope"]) * decode(old["shares"]), old["intercepts"], kind)
    if kind == "meanings":
        features["center"] = old["center"]
        return _linear(decode(old["slope"]) * decode(old["vectors"]).T, old["intercepts"], kind)
    if kind in ("recall", "text_recall"):
        del old["data_parallel"]
        return record(
            "retired.duplicates", **old, view="matrix" if kind == "recall" else "identity"
        )
    if kind in _SHORTLISTS:
        del old["C"]
        return record("retired.shortlist", **old, view=_SHORTLISTS[kind])
    if kind == "low_rank":
        scaler = features.get("scaler", {"fields": features})["fields"]
        width = len(decode(scaler["factor"])) if scaler else _width(features, n_columns, decode)
        return _low_rank(**decode(named(old)), width=width)
    return node


def _linear(weights: Any, intercepts: Any, view: str, floor: Any = None) -> Any:
    if sp.issparse(weights):
        rows = sp.csr_array(weights, dtype=np.float32)
        depth = max(int(np.diff(rows.indptr).max(initial=0)), 1)
        labels, values = np.pad(rows.indices, (0, depth)), np.pad(rows.data, (0, depth))[:, None]
        weights = record(
            "blend.postings", starts=rows.indptr, labels=labels, values=values, depth=depth
        )
    return record(
        "member.linear_model", weights=weights, intercepts=intercepts, floor=floor, view=view
    )


def _width(features: dict[str, Any], n_columns: int, decode: Decode) -> int:
    """The number of columns of an unscaled matrix."""
    if "in_matrix" not in features:
        return n_columns
    model = decode(features["model"])
    own = model.width if model else sum(map(len, decode(features["in_matrix"])))
    return int(features["n_others"] + own)


def _low_rank(directions: Any, columns: Any, model: Any, prior: Any, width: int, **_: Any) -> Any:
    """A kernel regression on some columns and onto codes is one on all columns and onto labels."""
    points = to_scipy(model.points) if isinstance(model.points, SparseRows) else model.points
    chosen = sp.eye_array(width, format="csr", dtype=np.float32)[columns]
    model = model.replace(
        points=SparseRows.from_scipy(sp.csr_array(points) @ chosen),
        coefficients=model.coefficients @ directions,
        intercept=prior + model.intercept @ directions,
        scales=chosen.sum(0),
    )
    return record("member.kernels", models=(model,), floor=floor(prior))


def _stack(old: dict[str, Any], columns: list[str], members: Any) -> tuple[Any, dict[str, Any]]:
    """The stack without the columns of dropped members, and each member's weight."""
    (n_labels, width), shared = old["own"].shape, old["shared"].copy()
    owners, mask = np.array(columns[: width - 2]), old.get("heard")
    mask = np.ones((n_labels, len(owners)), bool) if mask is None else mask
    shared[: len(owners)] *= mask.any(0)
    kept, names = np.isin(owners, list(members)), [name for name in members if name != "copies"]
    regression = record(
        "blend.regression",
        prior=old["prior"],
        mask=mask[:, kept],
        shared=shared[np.append(kept, [True] * 5)],
        own=old["own"][:, np.append(kept, [True] * 2)],
    )
    stack = record("blend.stack", members=tuple(names), n_labels=n_labels, regression=regression)
    if old.get("strength") is not None:
        stack = record("retired.stack", **stack["fields"], strength=old["strength"])
    return stack, {name: float(shared[: len(owners)] @ (owners == name)) for name in names}


def _joint(old: dict[str, Any], decode: Decode) -> Any:
    sets, counts = (decode(old["seen"]["fields"][key]) for key in ("sets", "counts"))
    (b0, b1, b2), log_expected = decode(old["boost"]), decode(old["log_expected"])
    log_boosts = b0 + b1 * np.log(np.maximum(counts, 1e-3)) - b2 * log_expected
    return record(
        "blend.joint",
        n_labels=sets.shape[1],
        **{key: old[key] for key in ("slope", "offsets", "log_size_weights")},
        sets=sets,
        log_boosts=np.float32(np.where(counts > 1e-3, log_boosts, -1e30)),
        has_marginals=not decode(old.get("blurs_labels", False)),
    )


def _calibration(rows: Any, probabilities: Any, labels: Any, weights: Any, **_: Any) -> Any:
    known = {"where": labels >= 0, "sample_weight": weights}
    prices = {
        f"{average}_f1": prices_for_f1(labels == 1, probabilities, average=average, **known)
        for average in ("micro", "macro")
    }
    indices = np.tile(np.arange(labels.shape[1], dtype=np.int32), (len(rows), 1))
    found = {"indices": indices, "logits": logit(probabilities), "labels": sp.csr_array(labels)}
    return {
        "calibration_": record("blend.calibration", rows=rows, **found, weights=weights),
        "prices_": named(prices),
        "n_effective_rows_": float(weights.sum()),
    }
