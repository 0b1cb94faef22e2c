"""Our fine-tuning recipe, written with PyTorch and ``transformers``."""

import math

import numpy as np
import torch
import transformers

NAME = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 32


class Twin(torch.nn.Module):
    """A pretrained transformer, mean pooling and a linear head, with their optimiser."""

    def __init__(self, Y: np.ndarray, n_steps: int) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.body = transformers.AutoModel.from_pretrained(NAME, add_pooling_layer=False)
        self.head = torch.nn.Linear(self.body.config.hidden_size, Y.shape[1])
        prior = (Y.sum(0) + 0.5) / (len(Y) + 1)
        self.head.bias.data = torch.tensor(np.log(prior / (1 - prior)), dtype=torch.float32)
        groups = [
            {"params": self.body.parameters(), "lr": 1e-4},
            {"params": self.head.parameters(), "lr": 3e-3},
        ]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0.01, fused=True)

        def share(step: int) -> float:
            warm = min((step + 1) / (0.1 * n_steps), 1)
            return warm * (1 + math.cos(math.pi * step / n_steps)) / 2

        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, share)

    def forward(self, texts: list[list[int]]) -> torch.Tensor:
        """The logits of tokenized texts, which are padded to the longest of them."""
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, texts)), batch_first=True)
        mask = torch.arange(ids.shape[1]) < torch.tensor(list(map(len, texts)))[:, None]
        states = self.body(ids, attention_mask=mask).last_hidden_state
        return self.head((states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    def step(self, texts: list[list[int]], Y: np.ndarray, dtype: str = "float32") -> None:
        """Update once on a batch."""
        self.train()
        with torch.autocast("cpu", enabled=dtype == "bfloat16"):
            logits = self(texts)
        labels = torch.tensor(Y, dtype=torch.float32)
        torch.nn.functional.binary_cross_entropy_with_logits(logits.float(), labels).backward()
        self.optimizer.step()
        self.schedule.step()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def probabilities(self, texts: list[list[int]]) -> np.ndarray:
        """Each label's probability for each text."""
        self.eval()
        result = np.empty((len(texts), self.head.out_features))
        for rows in batches_by_length(texts, np.random.default_rng(0)):
            result[rows] = self([texts[i] for i in rows]).sigmoid().numpy()
        return result


def tokenize(texts: list[str]) -> list[list[int]]:
    """Token ids without padding, cut at the length that the model was made for."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    return tokenizer(list(texts), truncation=True, max_length=256)["input_ids"]


def batches_by_length(texts: list[list[int]], rng: np.random.Generator) -> list[np.ndarray]:
    """One epoch of batches in random order, each of texts of nearly one length."""
    order = np.argsort(list(map(len, texts)) + rng.random(len(texts)))
    batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
    return [batches[i] for i in rng.permutation(len(batches))]
