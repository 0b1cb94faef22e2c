"""Saving and loading models."""

import json
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from sklearn.utils.validation import check_is_fitted

from mlemb.estimators import texts
from mlemb.estimators.any_model import last_step
from mlemb.estimators.base import MultiLabelClassifier
from mlemb.estimators.triage import Triage
from mlemb.networks.encoder import has_own_variables
from mlemb.persistence import archive, arrays, own, schema
from mlemb.persistence.archive import ModelFileError
from mlemb.persistence.decoding import Decoder, array_name
from mlemb.persistence.encoding import Encoder, own_encoder
from mlemb.persistence.upgrade import upgraded
from mlemb.pretrained.image_model import ImageModel
from mlemb.pretrained.text_model import TextModel
from mlemb.training.data import pad_rows

_MODEL, _METADATA = "model.json", "metadata.json"


def save(
    model: Any,
    path: str | os.PathLike[str],
    *,
    metadata: dict[str, Any] | None = None,
    mode: int = 0o777,
) -> None:
    """Write a fitted model to one file. If that fails or is interrupted, an old file stays whole.

    Your own cost function, delta or optimiser is not stored, and of an encoder only the weights;
    ``load`` takes them again. Your own scikit-learn estimator, other than a regression forest,
    is stored with skops.

    Args:
        model: An mlemb estimator or ``TableEncoder``, or a pipeline that ends in one.
        path: The file, by custom ``*.mlemb``.
        metadata: Plain JSON values, which ``mlemb.persistence.read_metadata`` gives back.
        mode: The widest permissions that the file may have, such as ``0o600``.

    Raises:
        ModelFileError: If the model or the metadata hold something that a file cannot.
    """
    _check_model(model)
    archive.write(Path(path), _members(model, _metadata_bytes(metadata)), mode)


def load(
    path: str | os.PathLike[str],
    *,
    trusted: Collection[str] = (),
    text_model: TextModel | str | os.PathLike[str] | None = None,
    image_model: ImageModel | str | os.PathLike[str] | None = None,
    **functions: Any,
) -> Any:
    """Read a model that ``save`` wrote. Without ``trusted``, nothing in the file can run code.

    Args:
        path: The file.
        trusted: If the model has your own scikit-learn estimators, the names of the types that
            skops may rebuild. The error lists them; pass them only for a file that you trust.
        text_model: Another copy of the model's frozen text model, by its folder or its name.
        image_model: The same for its image model.
        **functions: Your own ``cost``, ``delta``, ``optimizer`` or ``encoder`` module, if the model
            was fitted with it.

    Raises:
        ModelFileError: If the file is damaged, foreign or too new, or needs one of the above.
    """
    if isinstance(trusted, str) or not isinstance(trusted, Collection):
        raise ModelFileError(
            "trusted must be a list of type names. Load without it, and the error lists them."
        )
    given = {
        "text_model": texts.load(text_model),
        "image_model": texts.load(image_model, ImageModel),
    }
    copies = {name: copy for name, copy in given.items() if copy is not None}
    with archive.reading(Path(path)) as reader:
        reader.check_whole()
        content = reader.json(_MODEL)
        own.check_given(content["needs"], trusted, functions)
        estimators = own.unpack(reader, trusted) if content["needs"]["types"] else []
        decode = Decoder(reader, estimators, functions, copies).decode
        model = decode(upgraded(content["model"], reader.version, decode))
        if type(last_step(model)) not in schema.ESTIMATORS.values():
            raise ModelFileError("it is damaged: it holds no estimator")
        for name, copy in copies.items():
            _adopt(name, copy, model)
        reader.bytes(_METADATA)  # Damage anywhere in a file should come to light.
    _check_encoder(last_step(model))
    return model


def read_metadata(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The metadata that were given to ``save``, or an empty dict. The model is not read."""
    with archive.reading(Path(path)) as reader:
        return dict(reader.json(_METADATA))


def _adopt(name: str, copy: Any, model: Any) -> None:
    """Let a clone of the model find the copy too."""
    if isinstance(last := last_step(model), Triage):
        _adopt(name, copy, last.estimator_)
        last = last_step(last.estimator)
    elif getattr(last, f"{name}_", None) is None:
        kind = {"text_model": "a text model", "image_model": "an image model"}[name]
        raise ModelFileError(f"it was fitted without {kind}, and so takes no copy of one")
    if hasattr(last, name):
        setattr(last, name, copy)


def _check_model(model: Any) -> None:
    last = last_step(model)
    if type(last) not in schema.ESTIMATORS.values():
        hint = " Save its best_estimator_." if hasattr(last, "best_estimator_") else ""
        hint = " The model comes before the path." if isinstance(last, str | os.PathLike) else hint
        hint = (
            " Pass its class to mlemb.register." if isinstance(last, MultiLabelClassifier) else hint
        )
        raise ModelFileError(
            "A model file holds an mlemb estimator or a pipeline that ends in one, but not a "
            f"{type(last).__name__}.{hint}"
        )
    check_is_fitted(last)


def _check_encoder(estimator: Any) -> None:
    if isinstance(estimator, Triage):
        estimator = last_step(estimator.estimator_)
    encoder = own_encoder(estimator)
    if encoder and not has_own_variables(encoder, pad_rows(estimator.fit_.features.like, 2)):
        raise ModelFileError(
            f"This {encoder.name} has other weights, by name or by shape, than the encoder that "
            "the model was fitted with. Pass the same module."
        )


def _metadata_bytes(metadata: dict[str, Any] | None) -> bytes:
    metadata = {} if metadata is None else metadata
    rule = "metadata must be a dict of str, int, finite float, bool, None, lists and such dicts"
    try:
        content = archive.json_bytes(metadata)
    except (TypeError, ValueError) as error:
        raise ModelFileError(f"{rule}: {error}") from None
    if not isinstance(metadata, dict) or json.loads(content) != metadata:
        raise ModelFileError(f"{rule}, with text for keys. This one would come back changed.")
    return content


def _members(model: Any, metadata: bytes) -> Iterator[tuple[str, bytes]]:
    """The file's members, made one by one so that a large model is not in memory twice."""
    encoder = Encoder()
    tree = encoder.encode_model(model)
    types: list[str] = []
    if encoder.estimators:
        content, types = own.pack(encoder.estimators)
        yield own.MEMBER, content
    functions = {name: own.describe(function) for name, function in encoder.functions.items()}
    needs = {"functions": functions, "types": types}
    yield _MODEL, archive.json_bytes({"needs": needs, "model": tree})
    yield _METADATA, metadata
    for index, array in enumerate(encoder.arrays):
        yield array_name(index), arrays.to_bytes(array)
