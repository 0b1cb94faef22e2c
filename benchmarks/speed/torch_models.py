"""TSLE and FaCLE in PyTorch, as the papers give them, on copies of our parameters."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from mlemb.methods import facle, tsle


def tensors(tree: Any, *, trained: bool = False) -> Any:
    """Copy a pytree of arrays as float tensors."""
    return jax.tree.map(
        lambda a: torch.tensor(np.array(a, np.float32), requires_grad=trained), tree
    )


class Trainer:
    """Fused Adam on ``loss(params, *batch)``, eager or under ``torch.compile``."""

    def __init__(
        self, loss: Callable[..., Tensor], params: Any, rate: float, *, compiled: bool = False
    ) -> None:
        self.loss = torch.compile(loss) if compiled else loss
        self.params = tensors(params, trained=True)
        self.optimizer = torch.optim.Adam(jax.tree.leaves(self.params), float(rate), fused=True)

    def step(self, *batch: Tensor) -> Tensor:
        """Update once, and return the loss before."""
        self.optimizer.zero_grad()
        loss = self.loss(self.params, *batch)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def train(self, columns: list[Tensor], batch_size: int, n_steps: int) -> None:
        """Take steps on rows drawn with replacement."""
        for rows in torch.randint(len(columns[0]), (n_steps, batch_size)):
            self.step(*(column[rows] for column in columns))

    def flops(self, *batch: Tensor) -> int:
        """The floating-point operations in the matmuls of one step."""
        with FlopCounterMode(display=False) as counter:
            self.step(*batch)
        return counter.get_total_flops()


def tsle_loss(config: tsle.Config) -> Callable[..., Tensor]:
    """Equation 12, of features, labels and the neighbours' labels."""
    alpha, l2 = float(config.alpha), float(config.l2)

    def loss(params: Any, x: Tensor, y: Tensor, neighbors: Tensor) -> Tensor:
        p = params["params"]
        code_x = _mlp(p["feature_layers"], _factorization(p["feature_factors"], x))
        sets = torch.cat([y[:, None], neighbors], 1)
        pooled = _factorization(p["label_factors"], sets.flatten(0, 1))
        code_y = _mlp(p["label_layers"], pooled).unflatten(0, sets.shape[:2])
        gaps = (code_x[:, None] - code_y).square().sum(-1)
        margins = (y[:, None] - neighbors).abs().sum(-1)
        encoding = (gaps[:, :1] - gaps[:, 1:] + margins).amax(1).relu().mean()

        scores, n_pairs = _mlp(p["decoder"], code_x), y.sum(1) * (1 - y).sum(1)
        sums = (y * (-scores).exp()).sum(1) * ((1 - y) * scores.exp()).sum(1)
        decoding = (sums / n_pairs.clamp(min=1)).mean()
        penalty = sum(weights.square().sum() for layer in p.values() for weights in layer.values())
        return encoding + alpha * decoding + l2 * penalty

    return loss


def facle_loss(config: facle.Config) -> Callable[..., Tensor]:
    """Equation 2 under F1 loss. The first half of the rows are truths, the rest predictions."""
    alpha, rate, unit = float(config.alpha), float(config.dropout), float(config.unit)
    length = float(config.n_components) ** 0.5

    def loss(params: Any, x: Tensor, y: Tensor) -> Tensor:
        z = _mlp(params["labels"]["params"], functional.pad(y, (0, 1), value=0.5)) / length
        (z_true, z_pred), (y_true, y_pred) = z.chunk(2), y.chunk(2)
        cost = (y_true - y_pred).abs().sum(1) / (y_true + y_pred).sum(1).clamp(min=1)
        stress = ((z_true - z_pred).norm(dim=1) - cost.sqrt() / unit).square().mean()
        if "features" not in params:
            return stress
        z_features = _mlp(params["features"]["params"], x[: len(z_true)], rate) / length
        return stress + alpha * (z_features - z_true).square().sum(1).mean()

    return loss


def _factorization(p: dict[str, Tensor], x: Tensor) -> Tensor:
    pooled = ((x @ p["factors"]).square() - x.square() @ p["factors"].square()) / 2
    return torch.addmm(p["bias"], x, p["linear"]) + pooled


def _mlp(p: dict[str, Tensor], x: Tensor, rate: float = 0.0) -> Tensor:
    last = len(p) // 2 - 1
    for layer in range(last):
        x = torch.addmm(p[f"bias_{layer}"], x, p[f"kernel_{layer}"]).relu()
        x = functional.dropout(x, rate) if rate else x
    return torch.addmm(p[f"bias_{last}"], x, p[f"kernel_{last}"])
