"""A pretrained text model."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from mlemb.networks.transformer import POOLINGS, Transformer
from mlemb.pretrained import architectures, packing
from mlemb.pretrained.model import Pretrained
from mlemb.pretrained.repository import settings
from mlemb.pretrained.tokenizer import Tokenizer

_DEFAULTS = "config_sentence_transformers.json"
_MODULES = ("Transformer", "Pooling", "Normalize")
# These take a tokenizer.json as it is. The others let their own settings override it.
_PLAIN_TOKENIZERS = ("PreTrainedTokenizerFast", "TokenizersBackend")
# The flags by which sentence-transformers names its poolings, in the order that it joins them.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
}


@dataclass(frozen=True)
class TextModel(Pretrained):
    """A pretrained BERT, MiniLM, DistilBERT, MPNet, RoBERTa or XLM-R. Make one with ``load``.

    It has its authors' settings. ``dataclasses.replace`` gives a copy with others.

    Attributes:
        prompt: What is put before each text.
        truncate_dim: How many numbers of an embedding are kept. None is all.
        do_lower_case: Whether a BERT tokenizer lowers the case. None leaves it to its own file.
    """

    prompt: str = ""
    truncate_dim: int | None = None
    do_lower_case: bool | None = None

    _reads = _extra = "text"
    _architectures = architectures.TEXT
    _settings: ClassVar[list[str]] = [
        "config.json",
        "modules.json",
        "sentence_bert_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "*_Pooling/config.json",
    ]

    @property
    def max_tokens(self) -> int:
        """The most tokens of a text that the model reads."""
        return int(self._contents.reader.max_tokens)

    def tokenize(self, texts: Iterable[str], *, max_tokens: int | None = None) -> np.ndarray:
        """Token ids for ``encoder``, padded to the longest text, shape ``(n, length)``.

        Args:
            texts: Strings. Those that are too long are cut, with a warning.
            max_tokens: A lower limit than the model's own, which makes ``encoder`` faster.
        """
        limit = self.max_tokens if max_tokens is None else max_tokens
        if limit not in range(3, self.max_tokens + 1):
            raise ValueError(f"max_tokens must be from 3 to {self.max_tokens}, not {limit!r}.")
        return replace(self._contents.reader, max_tokens=int(limit))(texts)

    def embed(self, texts: Iterable[str], *, verbose: bool | str = "auto") -> np.ndarray:
        """One vector a text, shape ``(n, width)``, by the model's own pooling or else the mean.

        Args:
            texts: Strings. They are cut at ``max_tokens``, with a warning.
            verbose: Show a progress bar: always, never, or for ``"auto"`` on long runs.
        """
        module, params, tokenizer, _ = self._contents
        return packing.embed(module, params, tokenizer, tokenizer(texts), verbose)

    @property
    def _learning_rate(self) -> float:
        """Wider models need lower rates: this is 1e-4 for MiniLM, and 2.5e-5 for a base model."""
        return float(1e-4 * min((384 / self._contents.module.width) ** 2, 3))

    def _as_published(self) -> Self:
        folder = self._fetch([_DEFAULTS, "tokenizer_config.json"])
        own, general = (
            settings(folder / _DEFAULTS, {}),
            settings(folder / "tokenizer_config.json", {}),
        )
        is_plain = general.get("tokenizer_class") in _PLAIN_TOKENIZERS
        return replace(
            self,
            prompt=(own.get("prompts") or {}).get(own.get("default_prompt_name")) or "",
            truncate_dim=own.get("truncate_dim"),
            do_lower_case=None if is_plain else general.get("do_lower_case"),
        )

    def _describe(self, folder: Path, config: Any, layers: dict[str, Any]) -> tuple[Any, Any]:
        # RoBERTa and MPNet count positions from just after the padding token's id.
        unused = 0 if config["model_type"] in ("bert", "distilbert") else config["pad_token_id"] + 1
        n_positions = config["max_position_embeddings"] - unused
        tokenizer = self._tokenizer(folder, config.get("pad_token_id", 0), n_positions)
        pooling, normalize, pools_prompt = _pooling(folder)
        is_left_out = self.prompt and not pools_prompt
        module = Transformer(
            **layers,
            n_tokens=config["vocab_size"],
            n_positions=n_positions,
            pad_id=tokenizer.pad_id,
            pooling=pooling,
            normalize=normalize,
            is_relative=config["model_type"] == "mpnet",
            n_unpooled=int(np.sum(tokenizer([""]) != tokenizer.pad_id)) - 1 if is_left_out else 0,
            truncate_dim=self.truncate_dim,
        )
        return module, tokenizer

    def _tokenizer(self, folder: Path, pad_id: int, n_positions: int) -> Tokenizer:
        definition = settings(folder / "tokenizer.json") | {"padding": None, "truncation": None}
        own, step = settings(folder / "sentence_bert_config.json", {}), definition["normalizer"]
        if self.do_lower_case is not None and step and step["type"] == "BertNormalizer":
            step["lowercase"] = self.do_lower_case
        if own.get("do_lower_case"):
            steps = filter(None, [{"type": "Lowercase"}, step])
            definition["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
        # The multilingual MiniLM's config.json gives as padding the token that opens each text.
        pads = [t["id"] for t in definition["added_tokens"] if t["content"] in ("[PAD]", "<pad>")]
        general = settings(folder / "tokenizer_config.json", {})
        limit = own.get("max_seq_length") or general.get("model_max_length") or n_positions
        limit = int(min(limit, n_positions))
        return Tokenizer(json.dumps(definition), [*pads, pad_id][0], limit, self.prompt)

    def _outer_params(self, module: Any, reader: Any, tensors: dict[str, Any]) -> dict[str, Any]:
        positions = tensors["embeddings.position_embeddings.weight"][-module.n_positions :]
        # A single text has only the first token type, so its embedding can join the positions'.
        first_type = tensors.get("embeddings.token_type_embeddings.weight", [0])[0]
        params = {
            "tokens": {"embedding": tensors["embeddings.word_embeddings.weight"]},
            "positions": {"embedding": positions + first_type},
            "norm": architectures.affine(tensors, "embeddings.LayerNorm"),
        }
        if module.is_relative:
            params["distances"] = {"embedding": tensors["encoder.relative_attention_bias.weight"]}
        return params


def _pooling(folder: Path) -> tuple[tuple[str, ...], bool, bool]:
    """A model's own pooling or else the mean, whether it normalises, and if it takes in prompts."""
    config, normalize = {}, False
    for step in settings(folder / "modules.json", []):
        package, kind = step["type"].partition(".")[0], step["type"].rpartition(".")[2]
        if package != "sentence_transformers" or kind not in _MODULES:
            raise ValueError(f"it has a module {step['type']}, which mlemb does not compute")
        normalize |= kind == "Normalize"
        if kind == "Pooling":
            config = settings(folder / step["path"] / "config.json")
    flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
    modes = sorted(_POOLING_FLAGS.get(flag, flag.removeprefix("pooling_mode_")) for flag in flags)
    modes = np.ravel(config.get("pooling_mode") or modes or "mean").tolist()
    if unknown := sorted(set(modes) - set(POOLINGS)):
        raise ValueError(f"its pooling is {unknown[0]!r}, which mlemb does not compute")
    return tuple(modes), normalize, config.get("include_prompt", True)
