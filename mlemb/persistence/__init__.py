"""Model files: arrays and JSON in a zip, which run no code when they are opened."""

from mlemb.persistence.archive import ModelFileError
from mlemb.persistence.files import load, read_metadata, save

__all__ = ["ModelFileError", "load", "read_metadata", "save"]
