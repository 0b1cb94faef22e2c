"""Each architecture beside its paper's formulas, in float64 and one row at a time."""

import itertools
import json
import math
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file
from scipy.special import erf, softmax

from mlemb import ImageModel, TextModel

PICTURES = [np.random.default_rng(0).integers(0, 256, (*s, 3), "u1") for s in [(20, 31), (33, 9)]]


class Weights(dict):
    def __init__(self, folder):
        super().__init__(
            {k: v.astype(float) for k, v in load_file(folder / "model.safetensors").items()}
        )

    def dense(self, name, x):
        return x @ self[f"{name}.weight"].T + self[f"{name}.bias"]

    def norm(self, name, x, epsilon):
        z = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + epsilon)
        return z * self[f"{name}.weight"] + self[f"{name}.bias"]

    def attend(self, name, x, biases=(0, 0)):
        q, k, v = (np.hsplit(self.dense(f"{name}.{p}", x), 2) for p in ("query", "key", "value"))
        return np.hstack([softmax(q[h] @ k[h].T / 8**0.5 + biases[h], 1) @ v[h] for h in (0, 1)])

    def feed(self, first, second, x):
        x = self.dense(first, x)
        return self.dense(second, x * (1 + erf(x / 2**0.5)) / 2)


def bert(w, ids, types=0, biases=(0, 0)):
    at = "encoder.layer.0."
    x = w["embeddings.word_embeddings.weight"][ids] + types
    x = x + w["embeddings.position_embeddings.weight"][: len(ids)]
    x = w.norm("embeddings.LayerNorm", x, 1e-12)
    x += w.dense(at + "attention.output.dense", w.attend(at + "attention.self", x, biases))
    x = w.norm(at + "attention.output.LayerNorm", x, 1e-12)
    x += w.feed(at + "intermediate.dense", at + "output.dense", x)
    return w.norm(at + "output.LayerNorm", x, 1e-12).mean(0)


def vit(w, pixels, positions, mean, deviation):
    x, name = (
        (np.asarray(pixels) / 255 - mean) / deviation,
        "embeddings.patch_embeddings.projection",
    )
    corners = itertools.product(range(0, len(x), 4), repeat=2)
    x = [np.einsum("yxc,dcyx", x[y : y + 4, z : z + 4], w[f"{name}.weight"]) for y, z in corners]
    x = np.vstack([w["embeddings.cls_token"][0], x + w[f"{name}.bias"]]) + positions
    for at in "encoder.layer.0.", "encoder.layer.1.":
        heard = w.attend(at + "attention.attention", w.norm(at + "norm1", x, 1e-6))
        x += w.get(at + "layer_scale1.lambda1", 1) * w.dense(at + "attention.output.dense", heard)
        change = w.feed(at + "mlp.fc1", at + "mlp.fc2", w.norm(at + "norm2", x, 1e-6))
        x += w.get(at + "layer_scale2.lambda1", 1) * change
    return w.norm("layernorm", x, 1e-6)[0]


def rewritten(source, folder, tensors, names, config):
    """A copy of a model with other settings, and with other names for its weights."""
    shutil.copytree(source, folder)
    for old, new in names.items():
        tensors = {name.replace(old, new): array for name, array in tensors.items()}
    save_file({k: v.astype("f") for k, v in tensors.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def embedded(folder):
    """The ids of a long text and of two that share a row, and the model's vectors."""
    model, texts = TextModel.load(folder), ["the red cat and a dog " * 10, "blue bird", "a cat"]
    return [ids[ids != 0] for ids in model.tokenize(texts)], model.embed(texts)


def test_bert(tiny_bert):
    w, (rows, found) = Weights(tiny_bert), embedded(tiny_bert)
    types = w["embeddings.token_type_embeddings.weight"][0]
    np.testing.assert_allclose(found, [bert(w, ids, types) for ids in rows], atol=1e-5)


def test_distilbert(tiny_bert, tmp_path):
    w = Weights(tiny_bert)
    del w["embeddings.token_type_embeddings.weight"]
    names = {"self.query": "q_lin", "self.key": "k_lin", "self.value": "v_lin"}
    names |= {"attention.output.dense": "attention.out_lin"}
    names |= {"attention.output.LayerNorm": "sa_layer_norm", "intermediate.dense": "ffn.lin1"}
    names |= {"output.dense": "ffn.lin2", "output.LayerNorm": "output_layer_norm"}
    names |= {"encoder.": "distilbert.transformer."}
    config = {"model_type": "distilbert", "dim": 16, "hidden_dim": 32, "n_layers": 1, "n_heads": 2}
    config |= {"dropout": 0.1, "attention_dropout": 0.1, "max_position_embeddings": 64}
    config["vocab_size"] = len(w["embeddings.word_embeddings.weight"])
    rows, found = embedded(rewritten(tiny_bert, tmp_path / "m", w, names, config))
    np.testing.assert_allclose(found, [bert(w, ids) for ids in rows], atol=1e-5)


def test_mpnet(tiny_bert, tmp_path):
    w, table = Weights(tiny_bert), np.random.default_rng(0).normal(size=(32, 2))
    del w["embeddings.token_type_embeddings.weight"]
    positions = "embeddings.position_embeddings.weight"
    added = {positions: np.vstack([np.ones((2, 16)), w[positions]])}
    added["encoder.relative_attention_bias.weight"] = table
    names = {"self.query": "attn.q", "self.key": "attn.k", "self.value": "attn.v"}
    names |= {"attention.output.dense": "attention.attn.o", "attention.output.": "attention."}
    config = json.loads((tiny_bert / "config.json").read_text())
    config |= {"model_type": "mpnet", "pad_token_id": 1, "max_position_embeddings": 66}
    rows, found = embedded(rewritten(tiny_bert, tmp_path / "m", w | added, names, config))

    def biases(n):
        def bucket(d):
            far = 8 + int(8 * math.log(max(abs(d), 8) / 8, 128 / 8) + 1e-9)
            return (abs(d) if abs(d) < 8 else min(far, 15)) + 16 * (d > 0)

        return table.T[:, [[bucket(j - i) for j in range(n)] for i in range(n)]]

    np.testing.assert_allclose(
        found, [bert(w, ids, 0, biases(len(ids))) for ids in rows], atol=1e-5
    )


def test_dinov2(tiny_dino):
    w = Weights(tiny_dino)
    table = w["embeddings.position_embeddings"][0]
    # What torch.nn.functional.interpolate's bicubic mode makes of the 5 unit vectors, times 108.
    shares = np.array([[74, 40, -6, 0, 0], [0, 0, 108, 0, 0], [0, 0, -6, 40, 74]]) / 108
    positions = np.vstack([table[0], np.kron(shares, shares) @ table[1:]])
    wide, tall = map(Image.fromarray, PICTURES)
    crops = [
        wide.resize((21, 14), Image.Resampling.BICUBIC).crop((4, 1, 16, 13)),
        tall.resize((14, 51), Image.Resampling.BICUBIC).crop((1, 19, 13, 31)),
    ]
    expected = [vit(w, crop, positions, [0.5, 0.4, 0.3], [0.2, 0.3, 0.4]) for crop in crops]
    np.testing.assert_allclose(ImageModel.load(tiny_dino).embed(PICTURES), expected, atol=1e-5)


@pytest.mark.parametrize("size", [20, {"height": 20, "width": 20}])
def test_vit(tiny_dino, tmp_path, size):
    w = Weights(tiny_dino)
    for name in [name for name in w if "layer_scale" in name]:
        del w[name]
    names = {"norm1": "layernorm_before", "norm2": "layernorm_after", "encoder.": "vit.encoder."}
    names |= {"mlp.fc1": "intermediate.dense", "mlp.fc2": "output.dense"}
    config = json.loads((tiny_dino / "config.json").read_text())
    config |= {"model_type": "vit", "intermediate_size": 32}
    folder = rewritten(tiny_dino, tmp_path / "m", w, names, config)
    steps = {"size": size, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (folder / "preprocessor_config.json").write_text(json.dumps(steps))
    squares = [Image.fromarray(a).resize((20, 20), Image.Resampling.BILINEAR) for a in PICTURES]
    expected = [vit(w, each, w["embeddings.position_embeddings"][0], 0.5, 0.5) for each in squares]
    np.testing.assert_allclose(ImageModel.load(folder).embed(PICTURES), expected, atol=1e-5)
