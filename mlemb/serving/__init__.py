"""The way from raw rows to arrays, which training and an exported model share.

An export puts a copy of this package beside the model, so it imports only NumPy and itself,
and ``onnxruntime`` and ``tokenizers`` when they are needed.
"""

from .model import Encoder, Model

__all__ = ["Encoder", "Model"]
