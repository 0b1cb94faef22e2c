"""Rewriting what older releases stored into the present format, one format at a time.

The steps work on a file's JSON, and know the old releases' constants: none follows the code.
"""

from collections.abc import Callable
from typing import Any

from mlemb.persistence.upgrade import from_format_1, from_format_2

_STEPS = from_format_1.upgraded, from_format_2.upgraded


def upgraded(node: Any, version: int, decode: Callable[[Any], Any]) -> Any:
    """The same model in the present format. ``decode`` gives a node's value."""
    for step in _STEPS[version - 1 :]:
        node = _inside_out(step, node, decode)
    return node


def _inside_out(step: Callable[..., Any], node: Any, decode: Callable[[Any], Any]) -> Any:
    if isinstance(node, list):
        return [_inside_out(step, item, decode) for item in node]
    if not isinstance(node, dict):
        return node
    return step({key: _inside_out(step, value, decode) for key, value in node.items()}, decode)
