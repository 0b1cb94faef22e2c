"""A tiny BERT and a tiny DINOv2 with random weights, in the files that transformers writes."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
WORDS = "red green blue cat dog bird the a and of is very".split()  # noqa: SIM905
LETTERS = [*string.ascii_lowercase, *string.digits]
VOCABULARY = list(dict.fromkeys([*SPECIAL, *WORDS, *LETTERS, *(f"##{c}" for c in LETTERS)]))
WIDTH, INNER_WIDTH, N_POSITIONS = 16, 32, 64


def write(folder):
    config = {
        "model_type": "bert",
        "vocab_size": len(VOCABULARY),
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "max_position_embeddings": N_POSITIONS,
        "pad_token_id": 0,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer()))
    save_file(weights(), folder / "model.safetensors")
    return folder


def tokenizer():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags} for i, token in enumerate(SPECIAL)
        ],
        "normalizer": {"type": "Lowercase"},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {token: i for i, token in enumerate(VOCABULARY)},
        },
    }


def weights():
    rng, arrays = np.random.default_rng(0), {}
    for kind, n in {"word": len(VOCABULARY), "position": N_POSITIONS, "token_type": 2}.items():
        scale = 0.1 if kind == "word" else 0.02
        arrays[f"embeddings.{kind}_embeddings.weight"] = rng.normal(0, scale, (n, WIDTH))
    square = ["self.query", "self.key", "self.value", "output.dense"]
    shapes = {f"attention.{name}": (WIDTH, WIDTH) for name in square}
    shapes |= {"intermediate.dense": (INNER_WIDTH, WIDTH), "output.dense": (WIDTH, INNER_WIDTH)}
    shapes |= {"attention.output.LayerNorm": (WIDTH,), "output.LayerNorm": (WIDTH,)}
    shapes = {f"encoder.layer.0.{name}": shape for name, shape in shapes.items()}
    for name, shape in (shapes | {"embeddings.LayerNorm": (WIDTH,)}).items():
        arrays[f"{name}.weight"] = rng.normal("LayerNorm" in name, 0.1, shape)
        arrays[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def write_dino(folder):
    """Two layers, for crops of 12 by 12 pixels in 9 patches. Its positions are for 25 patches."""
    config = {"model_type": "dinov2", "hidden_size": WIDTH, "mlp_ratio": 2, "patch_size": 4}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "layer_norm_eps": 1e-6}
    config |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
    steps = {"size": {"shortest_edge": 14}, "crop_size": {"height": 12, "width": 12}, "resample": 3}
    steps |= {"do_center_crop": True, "image_mean": [0.5, 0.4, 0.3], "image_std": [0.2, 0.3, 0.4]}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    square = ["attention.query", "attention.key", "attention.value", "output.dense"]
    layer = {f"attention.{name}": (WIDTH, WIDTH) for name in square}
    layer |= {"mlp.fc1": (INNER_WIDTH, WIDTH), "mlp.fc2": (WIDTH, INNER_WIDTH)}
    layer |= {"norm1": (WIDTH,), "norm2": (WIDTH,)}
    shapes = {f"encoder.layer.{i}.{name}": shape for i in (0, 1) for name, shape in layer.items()}
    shapes |= {"layernorm": (WIDTH,), "embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4)}
    rng = np.random.default_rng(0)
    arrays = {
        "embeddings.cls_token": rng.normal(0, 0.3, (1, 1, WIDTH)),
        "embeddings.position_embeddings": rng.normal(0, 0.3, (1, 26, WIDTH)),
    }
    for name, shape in shapes.items():
        arrays[f"{name}.weight"] = rng.normal("norm" in name, 0.2, shape)
        arrays[f"{name}.bias"] = rng.normal(0, 0.1, shape[0])
    for name in ("0.layer_scale1", "0.layer_scale2", "1.layer_scale1", "1.layer_scale2"):
        arrays[f"encoder.layer.{name}.lambda1"] = rng.uniform(0.5, 1.5, WIDTH)
    save_file({k: v.astype(np.float32) for k, v in arrays.items()}, folder / "model.safetensors")
    return folder
