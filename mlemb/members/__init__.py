"""Members turn arrays into evidence about the labels. ``MinCostClassifier`` blends them."""

from mlemb.members.boosting import Boosting
from mlemb.members.forest import Forest
from mlemb.members.host import HostMember
from mlemb.members.linear import Linear
from mlemb.members.low_rank import LowRank
from mlemb.members.rows import Sample
from mlemb.members.shortlist import Shortlist
from mlemb.methods.mincost.kernel import Kernel
from mlemb.methods.mincost.members import Member, Network

__all__ = [
    "Boosting",
    "Forest",
    "HostMember",
    "Kernel",
    "Linear",
    "LowRank",
    "Member",
    "Network",
    "Sample",
    "Shortlist",
]
