"""From what a user lists as members to members by name."""

from collections.abc import Mapping
from typing import Any

from mlemb._settings import MODEL
from mlemb.members.boosting import Boosting
from mlemb.members.forest import Forest
from mlemb.members.host import HostMember, Wrapped
from mlemb.members.linear import Linear
from mlemb.members.low_rank import LowRank
from mlemb.members.shortlist import Shortlist
from mlemb.methods.mincost.kernel import Kernel
from mlemb.methods.mincost.members import Member, Network

MEMBERS: dict[str, type] = {
    "kernel": Kernel,
    "network": Network,
    "forest": Forest,
    "linear": Linear,
    "boosting": Boosting,
    "shortlist": Shortlist,
    "low_rank": LowRank,
}
"""The members that have a name. ``register`` adds to them."""
_NEEDS = {
    "ngrams": "raw text",
    "keywords": "raw text",
    "mentions": "raw text, and labels with names or descriptions",
    "meanings": "raw text, a frozen text_model, and labels with names or descriptions",
    "word_meanings": "what 'meanings' needs, and at most 4,096 texts",
    "transformer": "raw text, a text_model, and fine_tune=True",
}


def choose(given: Any, at_hand: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Unfitted members by name, those that run in JAX first. Names may be those ``at_hand``."""
    pairs = given.items() if isinstance(given, Mapping) else [(_name(each), each) for each in given]
    chosen = {str(name): _member(each, at_hand or {}) for name, each in pairs}
    if len(chosen) < len(pairs):
        raise ValueError("Two members have one name. Pass members as a dict, with a name for each.")
    if "copies" in chosen:
        raise ValueError("The name 'copies' is taken. Give that one of the members another.")
    return dict(sorted(chosen.items(), key=lambda pair: isinstance(pair[1], HostMember)))


def take_sparse_labels(given: Any) -> bool:
    """Whether all these members do."""
    listed = given.values() if isinstance(given, Mapping) else given
    found = (MEMBERS.get(each) if isinstance(each, str) else each for each in listed)
    return all(getattr(each, "takes_sparse_labels", False) for each in found)


def _name(given: Any) -> str:
    names = {cls: name for name, cls in MEMBERS.items()}
    cls = given if isinstance(given, type) else type(given)
    return given if isinstance(given, str) else names.get(cls, cls.__name__)


def _member(given: Any, at_hand: Mapping[str, Any]) -> Any:
    if isinstance(given, str) and given in at_hand:
        return at_hand[given]
    if isinstance(given, str) and given in MEMBERS:
        return MEMBERS[given]()
    if isinstance(given, type) and issubclass(given, Member | HostMember):
        return given()
    if isinstance(given, Member | HostMember):
        return given
    if MODEL[0](given):
        return Wrapped(given)
    if isinstance(given, str) and given in _NEEDS:
        raise ValueError(f"The member {given!r} needs {_NEEDS[given]}.")
    raise ValueError(
        f"Unknown member {given!r} in members. Use {', '.join([*MEMBERS, *at_hand])}, a Member or "
        "a HostMember, or a scikit-learn model."
    )
