"""Writing an export, and the host step beside it."""

import json
import os
from collections.abc import Callable
from functools import partial
from importlib import resources
from pathlib import Path
from typing import Any

import jax
import numpy as np

from mlemb import _extras, serving
from mlemb._atomic import replacing
from mlemb.exporting.checking import check
from mlemb.exporting.program import Program, refuse

HOST_STEP = "mlemb_serving"


def export(
    model: Any,
    path: str | os.PathLike[str],
    *,
    cost: Any = None,
    top_k: int | None = None,
    mode: int = 0o777,
) -> list[Path]:
    """Write a fitted model for onnxruntime, or as serialised StableHLO for ``jax.export``.

    The file holds the scaling, the members and the decoder, and takes a batch of any size. It is
    compared with the model on generated rows, and only then replaces an older file. A model of a
    table or of text also gets the package ``mlemb_serving`` beside it, which needs only NumPy.

    Args:
        model: An mlemb classifier, or a pipeline of a ``TableEncoder`` and one.
        path: A name that ends in ``.onnx`` or ``.stablehlo``.
        cost: For ``MinCostClassifier``, another cost to decide for than its own.
        top_k: Give only each row's best labels. With over 10,000 labels it is 100 by default.
        mode: The widest permissions that the file may have, such as ``0o600``.

    Returns:
        The file, and the package's folder if there is one.

    Raises:
        ValueError: If a part cannot be exported, or the export predicts otherwise than the model.
    """
    path = Path(path)
    if (convert := {".onnx": _onnx, ".stablehlo": _stablehlo}.get(path.suffix.lower())) is None:
        raise ValueError(f"The name of an export ends in .onnx or .stablehlo, unlike {path.name}.")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {path.parent}.")
    program = Program.of(model, cost, top_k)
    about = program.about()
    with jax.enable_x64(False):
        content, run = convert(program, about)
    check(program, about, run)
    beside = [_write_host_step(path.parent)] if program.columns else []
    with replacing(path, mode) as file:
        file.write(content)
    return [path, *beside]


def _onnx(program: Program, about: dict[str, Any]) -> tuple[bytes, Callable[[dict], Any]]:
    """The graph loops over the rows, since onnxruntime would hold every step of a whole batch."""
    onnx, _ = (_extras.require(name, "export") for name in ("onnx", "onnxruntime"))
    from mlemb.exporting.graph import Graph
    from mlemb.exporting.operations import RULES

    def function(*arrays: Any) -> Any:
        return jax.lax.map(program, dict(zip(about["inputs"], arrays, strict=True)))

    try:
        model = Graph(RULES).model(function, program.inputs(), program.outputs)
    except NotImplementedError as error:
        refuse(f"{error} to ONNX. A file that ends in .stablehlo has no such limit")
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in about.items()})
    content = model.SerializeToString()
    return content, lambda inputs: serving.Model(content).session.run(None, inputs)


def _stablehlo(program: Program, about: dict[str, Any]) -> tuple[bytes, Callable[[dict], Any]]:
    """The format has no room for names, so ``about`` is one more output, as the bytes of JSON."""
    _extras.require("flatbuffers", "export")

    def predict(*arrays: Any) -> Any:
        rows = dict(zip(about["inputs"], arrays, strict=True))
        if "blanks" in rows:
            # Under vmap every row would pay for the draws that fill in a blank.
            both = partial(jax.lax.map, program), jax.vmap(program.without_blanks)
            outputs = jax.lax.cond(rows["blanks"].any(), *both, rows)
        else:
            outputs = jax.vmap(program)(rows)
        return *outputs, np.frombuffer(json.dumps(about).encode(), np.uint8)

    exporter = jax.export.export(jax.jit(predict), platforms=("cpu", "cuda", "tpu"))
    content = exporter(*program.inputs().values()).serialize()
    call = jax.export.deserialize(content).call
    return bytes(content), lambda inputs: jax.device_get(call(*inputs.values()))


def _write_host_step(parent: Path) -> Path:
    (folder := parent / HOST_STEP).mkdir(exist_ok=True)
    for source in resources.files(serving).iterdir():
        if source.name.endswith(".py"):
            with replacing(folder / source.name) as file:
                file.write(source.read_bytes())
    return folder
