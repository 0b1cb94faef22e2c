"""From what a user lists as members to members by name."""

from collections.abc import Mapping
from typing import Any

from mlemb._settings import MODEL
from mlemb.members.base import HostMember, Member
from mlemb.members.boosting import Boosting
from mlemb.members.forest import Forest
from mlemb.members.kernel import Kernel
from mlemb.members.linear import KeywordSvm, Linear, NGramSvm
from mlemb.members.network import Network
from mlemb.members.wrapped import Wrapped
from mlemb.methods.mincost.stack import PROPOSERS

MEMBERS: dict[str, type] = {
    "kernel": Kernel,
    "network": Network,
    "forest": Forest,
    "linear": Linear,
    "boosting": Boosting,
    "ngrams": NGramSvm,
    "keywords": KeywordSvm,
}
"""The members that have a name. ``register`` adds to them."""
MADE_IN_FIT = ("dual", "index", "names", "mentions", "meanings", "transformer")
"""The names of those that only a fit can make, from its texts, labels and text model."""


def choose(given: Any) -> dict[str, Any]:
    """Unfitted members by name. One of ``MADE_IN_FIT`` stays that name."""
    pairs = given.items() if isinstance(given, Mapping) else [(_name(each), each) for each in given]
    chosen = {str(name): _member(each) for name, each in pairs}
    if len(chosen) < len(pairs):
        raise ValueError("Two members have one name. Pass members as a dict, with a name for each.")
    for name, member in chosen.items():
        if name != member and {name, str(member)} & {*MADE_IN_FIT, PROPOSERS}:
            raise ValueError(
                f"The members {', '.join(MADE_IN_FIT)} keep their own names, and {PROPOSERS!r} is "
                f"taken too. Rename {name!r} in members."
            )
    return chosen


def _name(given: Any) -> str:
    names = {cls: name for name, cls in MEMBERS.items()}
    cls = given if isinstance(given, type) else type(given)
    return given if isinstance(given, str) else names.get(cls, cls.__name__)


def _member(given: Any) -> Any:
    if isinstance(given, str) and given in MEMBERS:
        return MEMBERS[given]()
    if isinstance(given, type) and issubclass(given, Member | HostMember):
        return given()
    if isinstance(given, Member | HostMember) or (isinstance(given, str) and given in MADE_IN_FIT):
        return given
    if MODEL[0](given):
        return Wrapped(given)
    raise ValueError(
        f"Unknown member {given!r} in members. Use {', '.join([*MEMBERS, *MADE_IN_FIT])}, a Member "
        "or a HostMember, or a scikit-learn model."
    )
