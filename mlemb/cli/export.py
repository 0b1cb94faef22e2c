"""Export a saved model for serving: as ONNX, or as StableHLO for JAX and TPUs.

Examples:
  mlemb export films.mlemb -o films.onnx
  mlemb export films.mlemb --cost hamming -o films.stablehlo
"""

import argparse
from typing import Any

from mlemb import workflows
from mlemb.cli import options, shared
from mlemb.workflows import escaping


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE", help="NAME.onnx or NAME.stablehlo")
    add("--top-k", type=shared.count, metavar="K", help="score and predict among each row's K best")
    options.add(parser, "model --cost --json --plugin")


def main(*, json: bool, **given: Any) -> None:
    """Export the model, and say what was written."""
    found = workflows.export(**given)
    if json:
        return shared.print_json(found)
    print(escaping.terminal(f"Saved {' and '.join(found['files'])}."))
