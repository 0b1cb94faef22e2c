"""Members turn arrays into evidence about the labels. ``MinCostClassifier`` blends them."""

from mlemb.members.base import HostMember, Member
from mlemb.members.boosting import Boosting
from mlemb.members.forest import Forest
from mlemb.members.kernel import Kernel
from mlemb.members.linear import Linear
from mlemb.members.network import Network
from mlemb.members.rows import Sample

__all__ = ["Boosting", "Forest", "HostMember", "Kernel", "Linear", "Member", "Network", "Sample"]
