"""FaCLE and TSLE on three encoders, beside their own networks, on the digits.

    python -m benchmarks.encoders --output benchmarks/results/encoders.csv

Rows that the output already has are not run again.
"""

import argparse
import itertools
from pathlib import Path
from typing import Any

import flax.linen as nn
import numpy as np
import pandas as pd
from flax import nnx
from jax import Array

import mlemb
from mlemb.cli import shared

# What `fit` chooses for this many rows, so that `partial_fit` takes as many steps.
N_STEPS, BATCH_SIZE = 1000, 64
METHODS = {"FaCLE": lambda **given: mlemb.FaCLE(regressor="network", **given), "TSLE": mlemb.TSLE}


class Cnn(nn.Module):
    """Two convolutions."""

    @nn.compact
    def __call__(self, images: Array) -> Array:
        """Map ``[n, 8, 8]`` to ``[n, 128]``."""
        x = nn.relu(nn.Conv(8, (3, 3), padding="VALID")(images[..., None]))
        x = nn.relu(nn.Conv(8, (3, 3), padding="VALID")(x))
        return x.reshape(len(x), -1)


class Tokens(nn.Module):
    """An embedding of each pixel's grey level, as a sequence of 64 tokens, with token dropout."""

    @nn.compact
    def __call__(self, tokens: dict[str, Array], train: bool) -> Array:
        """Map ``{"ids": [n, 64]}`` to ``[n, 128]``."""
        x = nn.Embed(17, 2, embedding_init=nn.initializers.normal(0.02))(tokens["ids"])
        x = nn.Dropout(0.1, broadcast_dims=(2,), deterministic=not train)(x)
        return x.reshape(len(x), -1)


class Summed(nn.Module):
    """Each pixel's place and value are one token, and a row is the sum of 64 embeddings."""

    @nn.compact
    def __call__(self, ids: Array) -> Array:
        """Map ``[n, 64]`` to ``[n, 64]``."""
        return nn.Embed(64 * 17, 64)(ids).sum(1)


class Normed(nnx.Module):
    """A convolution with batch normalisation, dropout and a linear layer."""

    def __init__(self, rngs: nnx.Rngs) -> None:
        self.conv = nnx.Conv(1, 8, (3, 3), padding="VALID", rngs=rngs)
        self.norm = nnx.BatchNorm(8, rngs=rngs)
        self.drop = nnx.Dropout(0.1, rngs=rngs)
        self.out = nnx.Linear(6 * 6 * 8, 64, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        """Map ``[n, 8, 8]`` to ``[n, 64]``."""
        x = nnx.relu(self.norm(self.conv(images[..., None])))
        return self.out(self.drop(x).reshape(len(x), -1))


ENCODERS = {
    "built-in": (lambda seed: None, lambda X: X),
    "linen CNN": (lambda seed: Cnn(), lambda X: X.reshape(-1, 8, 8)),
    "token ids": (lambda seed: Tokens(), lambda X: {"ids": np.round(16 * X).astype(int)}),
    "summed tokens": (
        lambda seed: Summed(),
        lambda X: np.round(16 * X).astype(int) + 17 * np.arange(64),
    ),
    "nnx, BatchNorm": (lambda seed: Normed(nnx.Rngs(seed)), lambda X: X.reshape(-1, 8, 8)),
}


def f1_loss(split: int, encoder: str, method: str, training: str) -> float:
    """Train on three quarters of the rows, and test on the rest."""
    digits, rng = mlemb.data.load("digits"), np.random.default_rng(split)
    (make, inputs), X, Y = ENCODERS[encoder], digits.X, digits.Y
    test, train = np.split(rng.permutation(len(Y)), [len(Y) // 4])
    model = METHODS[method](encoder=make(split), random_state=split, verbose=False)
    if training == "fit":
        model.fit(inputs(X[train]), Y[train])
    else:
        for _ in range(N_STEPS):
            rows = rng.choice(train, BATCH_SIZE, replace=False)
            model.partial_fit(inputs(X[rows]), Y[rows])
    return 1 - model.score(inputs(X[test]), Y[test])


def main() -> None:
    """Make the runs that are missing, and write each as it ends."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--splits", type=shared.names, default=range(5))
    parser.add_argument("--methods", type=shared.names, default=METHODS)
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    done: list[dict[str, Any]] = []
    if arguments.output.exists():
        done = pd.read_csv(arguments.output).to_dict("records")
    grid = map(int, arguments.splits), ENCODERS, arguments.methods, ("fit", "partial_fit")
    for values in itertools.product(*grid):
        run = dict(zip(("split", "encoder", "method", "training"), values, strict=True))
        if not any(run.items() <= row.items() for row in done):
            done.append(run | {"f1_loss": f1_loss(**run)})
            print(done[-1], flush=True)
            pd.DataFrame(done).to_csv(arguments.output, index=False, float_format="%.6g")


if __name__ == "__main__":
    main()
