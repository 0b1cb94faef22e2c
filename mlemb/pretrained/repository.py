"""Reading a model in Hugging Face's layout. Only JSON and safetensors are read, and never code."""

import hashlib
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from mlemb._extras import require
from mlemb.networks.transformer import POOLINGS, Transformer
from mlemb.pretrained.tokenizer import Tokenizer

_SETTINGS = [
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "*_Pooling/config.json",
]
_WEIGHTS = ["model.safetensors", "model-*-of-*.safetensors"]
_ARCHITECTURES = ("bert", "roberta", "xlm-roberta")
# Other values of these settings change what a model computes.
_ASSUMED = {"hidden_act": "gelu", "position_embedding_type": "absolute", "is_decoder": False}
# The flags by which sentence-transformers names its poolings, in the order that it joins them.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
}
_LAYER_NAMES = {
    "attention": "attention.output.dense",
    "attention_norm": "attention.output.LayerNorm",
    "inner": "intermediate.dense",
    "output": "output.dense",
    "output_norm": "output.LayerNorm",
}


class Contents(NamedTuple):
    """A pretrained model, the commit that it is from, and the checksum of its files."""

    module: Transformer
    params: Any
    tokenizer: Tokenizer
    revision: str | None
    checksum: str


def read(name: str, revision: str | None) -> Contents:
    """Read the folder at an absolute path, or else a repository of the Hugging Face Hub."""
    is_folder = Path(name).is_absolute()
    folder = Path(name) if is_folder else _download(name, revision, _SETTINGS)
    if not folder.is_dir():
        raise FileNotFoundError(
            f"There is no folder {name}. If it held a saved model's text model, load that with "
            "mlemb.load(path, text_model=NEW_FOLDER) or --text-model."
        )
    try:
        # The settings come first, so that a model is refused before its weights are fetched.
        module, tokenizer = _describe(folder)
        if not is_folder:
            _download(name, folder.name, _WEIGHTS)
        params = _params(module, _tensors(folder))
    except (ValueError, KeyError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"Cannot use the text model {name}: {reason}.") from error
    return Contents(
        module, params, tokenizer, None if is_folder else folder.name, _checksum(folder)
    )


class _LateBar(tqdm):
    """Shows a download, but not a look into the cache."""

    def __init__(self, *arguments: Any, name: Any = None, **settings: Any) -> None:
        super().__init__(*arguments, **settings | {"delay": 2, "leave": False})

    def display(self, *arguments: Any, **settings: Any) -> Any:
        """The Hub's client renames its bars, which draws them despite the delay."""
        return self.format_dict["elapsed"] > self.delay and super().display(*arguments, **settings)


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The folder in the Hub's cache, which is named after the commit."""
    hub = require("huggingface_hub", "text")
    try:
        return Path(
            hub.snapshot_download(
                name, revision=revision, allow_patterns=patterns, tqdm_class=_LateBar
            )
        )
    except Exception as error:  # Its own errors and its HTTP library's have no common base.
        raise OSError(
            f"{name!r} is no folder here, and cannot be fetched from Hugging Face. Check the name, "
            "as in 'sentence-transformers/all-MiniLM-L6-v2', and the revision. Without a network, "
            "run `hf download NAME` elsewhere and copy its cache here, or pass the model's folder. "
            f"The Hub's client says: {' '.join(str(error).split())}"
        ) from error


def _describe(folder: Path) -> tuple[Transformer, Tokenizer]:
    config = _json(folder / "config.json")
    if (kind := config.get("model_type")) not in _ARCHITECTURES:
        raise ValueError(f"its architecture is {kind!r}. Choose a BERT, MiniLM, RoBERTa or XLM-R")
    if config.get("auto_map"):
        raise ValueError("it needs code of its own, which mlemb never runs")
    for setting, assumed in _ASSUMED.items():
        if config.get(setting, assumed) != assumed:
            raise ValueError(
                f"its {setting} is {config[setting]!r}, and mlemb computes {assumed!r}"
            )
    # RoBERTa counts positions from just after the padding token's id.
    unused = 0 if kind == "bert" else config["pad_token_id"] + 1
    n_positions = config["max_position_embeddings"] - unused
    tokenizer = _tokenizer(folder, config.get("pad_token_id", 0), n_positions)
    pooling, normalize = _pooling(folder)
    module = Transformer(
        n_tokens=config["vocab_size"],
        n_positions=n_positions,
        n_layers=config["num_hidden_layers"],
        n_heads=config["num_attention_heads"],
        width=config["hidden_size"],
        inner_width=config["intermediate_size"],
        pad_id=tokenizer.pad_id,
        epsilon=config.get("layer_norm_eps", 1e-12),
        dropout=config.get("hidden_dropout_prob", 0.1),
        attention_dropout=config.get("attention_probs_dropout_prob", 0.1),
        pooling=pooling,
        normalize=normalize,
    )
    return module, tokenizer


def _tokenizer(folder: Path, pad_id: int, n_positions: int) -> Tokenizer:
    definition = _json(folder / "tokenizer.json") | {"padding": None, "truncation": None}
    own = _json(folder / "sentence_bert_config.json", {})
    if own.get("do_lower_case"):
        steps = filter(None, [{"type": "Lowercase"}, definition["normalizer"]])
        definition["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
    # The multilingual MiniLM's config.json gives as padding the token that opens each text.
    pads = [t["id"] for t in definition["added_tokens"] if t["content"] in ("[PAD]", "<pad>")]
    general = _json(folder / "tokenizer_config.json", {})
    limit = own.get("max_seq_length") or general.get("model_max_length") or n_positions
    return Tokenizer(json.dumps(definition), [*pads, pad_id][0], int(min(limit, n_positions)))


def _pooling(folder: Path) -> tuple[tuple[str, ...], bool]:
    """A sentence-transformers model's own pooling, or else the mean; and whether it normalises."""
    modes, normalize = ["mean"], False
    for step in _json(folder / "modules.json", []):
        package, kind = step["type"].partition(".")[0], step["type"].rpartition(".")[2]
        if package != "sentence_transformers" or kind not in (
            "Transformer",
            "Pooling",
            "Normalize",
        ):
            raise ValueError(f"it has a module {step['type']}, which mlemb does not compute")
        normalize |= kind == "Normalize"
        if kind == "Pooling":
            config = _json(folder / step["path"] / "config.json")
            flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
            modes = sorted(_POOLING_FLAGS.get(f, f.removeprefix("pooling_mode_")) for f in flags)
            modes = np.ravel(config.get("pooling_mode") or modes or "mean").tolist()
    if unknown := sorted(set(modes) - set(POOLINGS)):
        raise ValueError(f"its pooling is {unknown[0]!r}, which mlemb does not compute")
    return tuple(modes), normalize


def _tensors(folder: Path) -> dict[str, np.ndarray]:
    """The weights, without a task's prefix and under their present names."""
    safetensors = require("safetensors", "text")
    tensors: dict[str, np.ndarray] = {}
    if not (files := _files(folder, _WEIGHTS)):
        raise ValueError(
            "it has no model.safetensors, and other formats can run code. Load it with "
            "transformers, call save_pretrained on it and on its tokenizer, and pass that folder"
        )
    for file in files:
        try:
            tensors |= require("safetensors.numpy", "text").load_file(file)
        except safetensors.SafetensorError as error:
            raise ValueError(f"{file} is damaged ({error}). Fetch it again") from error

    def renamed(name: str) -> str:
        name = name.removeprefix("bert.").removeprefix("roberta.")
        return name.replace(".gamma", ".weight").replace(".beta", ".bias")

    return {renamed(name): np.asarray(tensor, np.float32) for name, tensor in tensors.items()}


def _params(module: Transformer, tensors: dict[str, np.ndarray]) -> dict[str, Any]:
    def layer(*names: str) -> dict[str, np.ndarray]:
        weight, bias = (
            np.concatenate([tensors[f"{name}.{part}"] for name in names])
            for part in ("weight", "bias")
        )
        return {"kernel" if weight.ndim == 2 else "scale": weight.T.copy(), "bias": bias}

    words, positions, types = (
        tensors[f"embeddings.{kind}_embeddings.weight"]
        for kind in ("word", "position", "token_type")
    )
    # A single text has only the first token type, so its embedding can join the positions'.
    params = {
        "tokens": {"embedding": words},
        "positions": {"embedding": positions[-module.n_positions :] + types[0]},
        "norm": layer("embeddings.LayerNorm"),
    }
    for i in range(module.n_layers):
        at = f"encoder.layer.{i}."
        params[f"qkv_{i}"] = layer(*(f"{at}attention.self.{p}" for p in ("query", "key", "value")))
        params |= {f"{ours}_{i}": layer(at + theirs) for ours, theirs in _LAYER_NAMES.items()}
    return params


def _checksum(folder: Path) -> str:
    total = hashlib.sha256()
    for path in _files(folder, _SETTINGS + _WEIGHTS):
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()


def _files(folder: Path, patterns: list[str]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]


def _json(path: Path, default: Any = None) -> Any:
    if path.exists():
        return json.loads(path.read_bytes())
    if default is None:
        raise ValueError(f"it has no {path.name}, which save_pretrained of transformers writes")
    return default
