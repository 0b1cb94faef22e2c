"""What each published architecture calls the settings and the weights of its layers."""

from collections.abc import Collection
from typing import Any

import numpy as np

# For each architecture: where its layers are, its queries, keys and values, and then _PARTS.
_PARTS = ("attention", "attention_norm", "inner", "output", "output_norm")
_BERT = (
    "encoder attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
_VISION = (
    "encoder attention.attention.query attention.attention.key attention.attention.value "
    "attention.output.dense"
)
TEXT = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "mpnet": "encoder attention.attn.q attention.attn.k attention.attn.v attention.attn.o "
    "attention.LayerNorm intermediate.dense output.dense output.LayerNorm",
    "distilbert": "transformer attention.q_lin attention.k_lin attention.v_lin attention.out_lin "
    "sa_layer_norm ffn.lin1 ffn.lin2 output_layer_norm",
}
IMAGE = {
    "vit": f"{_VISION} layernorm_before intermediate.dense output.dense layernorm_after",
    "dinov2": f"{_VISION} norm1 mlp.fc1 mlp.fc2 norm2",
}
# Other values of these settings change what a model computes.
_ASSUMED = {
    "hidden_act": "gelu",
    "activation": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "use_swiglu_ffn": False,
    "num_channels": 3,
}


def layer_settings(config: dict[str, Any], known: Collection[str]) -> dict[str, Any]:
    """The fields of ``Layers`` from a ``config.json``, whose architecture must be a known one."""
    if (kind := config.get("model_type")) not in known:
        raise ValueError(f"its architecture is {kind!r}. Choose one of {', '.join(known)}")
    if config.get("auto_map"):
        raise ValueError("it needs code of its own, which mlemb never runs")
    for setting, assumed in _ASSUMED.items():
        if config.get(setting, assumed) != assumed:
            raise ValueError(
                f"its {setting} is {config[setting]!r}, and mlemb computes {assumed!r}"
            )

    def either(usual: str, distilled: str) -> Any:
        return config[distilled if kind == "distilbert" else usual]

    config = {"hidden_dropout_prob": 0.1, "attention_probs_dropout_prob": 0.1} | config
    if kind == "dinov2":
        config["intermediate_size"] = int(config["hidden_size"] * config["mlp_ratio"])
    return {
        "n_layers": either("num_hidden_layers", "n_layers"),
        "n_heads": either("num_attention_heads", "n_heads"),
        "width": either("hidden_size", "dim"),
        "inner_width": either("intermediate_size", "hidden_dim"),
        "epsilon": config.get("layer_norm_eps", 1e-12),
        "dropout": either("hidden_dropout_prob", "dropout"),
        "attention_dropout": either("attention_probs_dropout_prob", "attention_dropout"),
    }


def layer_params(kind: str, n_layers: int, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    """The parameters of ``Layers``."""
    (stack, *names), params = (TEXT | IMAGE)[kind].split(), {}
    for i in range(n_layers):
        query, key, value, *others = (f"{stack}.layer.{i}.{name}" for name in names)
        params[f"qkv_{i}"] = affine(tensors, query, key, value)
        for ours, theirs in zip(_PARTS, others, strict=True):
            params[f"{ours}_{i}"] = affine(tensors, theirs)
    return params


def affine(tensors: dict[str, np.ndarray], *names: str) -> dict[str, np.ndarray]:
    """A normalisation's parameters, or those of some dense layers side by side."""
    weight, bias = (
        np.concatenate([tensors[f"{name}.{part}"] for name in names]) for part in ("weight", "bias")
    )
    return {"kernel" if weight.ndim > 1 else "scale": weight.T.copy(), "bias": bias}
