"""Multi-label classification by label embedding, in JAX."""

__version__ = "0.1.0"
