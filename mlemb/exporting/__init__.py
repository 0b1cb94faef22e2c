"""Exporting a model's one pure function, as ONNX or as StableHLO."""

from mlemb.exporting.files import export

__all__ = ["export"]
