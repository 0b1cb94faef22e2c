"""Importing the packages of an extra."""

import importlib
from typing import Any

_PACKAGES = {
    "excel": "openpyxl defusedxml",
    "export": "flatbuffers onnx onnxruntime",
    "images": "huggingface_hub pillow safetensors",
    "parquet": "pyarrow",
    "plots": "matplotlib",
    "skops": "skops",
    "text": "huggingface_hub safetensors tokenizers",
}


def advice(extra: str) -> str:
    """An extra's name, and a command that works however mlemb was installed."""
    return f"the extra mlemb[{extra}]: pip install {_PACKAGES[extra]}"


def require(module: str, extra: str) -> Any:
    """Import a module, or name the extra that has it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {advice(extra)}", name=module) from error
