"""A fit as one pure function, and calling it on the host's rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp
from flax import struct

from mlemb.estimators.fit import Evidence, Fit, Goal, require_finite
from mlemb.estimators.inputs import AsGiven
from mlemb.features.inputs import Inputs
from mlemb.members import rows
from mlemb.training.loop import static


class Predictor(struct.PyTreeNode, eq=False):
    """Maps rows to what one method of the decoder gives: scaling, members and decoder.

    Attributes:
        scale: From unscaled rows to what the members take, or None if only the host can do that.
        members: By name.
        decoder: From their evidence to the output.
        goal: What is asked for.
        method: The name of the decoder's method.
        options: That method's further arguments, by name.
        kinds: The members' names in order, and the parts' classes. JAX sorts a dict, and does not
            tell dataclasses with like fields apart.
        rank: The number of axes of a batch's first array.
    """

    scale: Any
    members: dict[str, Any]
    decoder: Any
    goal: Any
    method: str = static()
    options: tuple[tuple[str, Any], ...] = static()
    kinds: tuple[tuple[str, ...], tuple[type, ...]] = static()
    rank: int = static()

    def __call__(self, x: Any) -> Any:
        """The output for one row or for any leading axes of rows."""
        leaves = jax.tree.leaves(x, lambda node: isinstance(node, list))
        if not all(isinstance(leaf, np.ndarray | jax.Array) for leaf in leaves):
            raise TypeError("The function takes arrays. Pass other rows through to_arrays first.")
        batch = leaves[0].shape[: leaves[0].ndim - self.rank + 1]
        x = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[len(batch) :]), x)
        output = self.decode(self.evidence(x))
        return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), output)

    def evidence(self, x: Any) -> Evidence:
        """What each member says of a batch of rows. ``Inputs`` need no more scaling."""
        if not isinstance(x, Inputs) and self.scale is None:
            raise TypeError("This model's rows must pass through its to_arrays first.")
        x = x.arrays if isinstance(x, Inputs) else self.scale(x)
        members = {name: self.members[name] for name in self.kinds[0]}
        return {name: member.evidence(rows.view(x, member)) for name, member in members.items()}

    def decode(self, evidence: Evidence) -> Any:
        """The output for that evidence."""
        evidence = {name: evidence[name] for name in self.kinds[0]}
        return getattr(self.decoder, self.method)(evidence, self.goal, **dict(self.options))


def predictor(fit: Fit, method: str, goal: Goal, **options: Any) -> Predictor:
    """A fit's function, on the device. A fit with parts on the host gets only a decoder."""
    members = {} if fit.host_parts else fit.members
    decoder = fit.decoder.for_goal(goal)
    is_kept = decoder is fit.decoder and not fit.decodes_on_host
    return Predictor(
        scale=rows.on_device(fit.features) if hasattr(fit.features, "as_function") else None,
        members={name: rows.on_device(member) for name, member in members.items()},
        decoder=rows.on_device(decoder) if is_kept else decoder,
        goal=goal,
        method=method,
        options=tuple(options.items()),
        kinds=(tuple(fit.members), tuple(map(type, (decoder, *members.values())))),
        rank=fit.features.rank if isinstance(fit.features, AsGiven) else 2,
    )


def run(fit: Fit, function: Predictor, X: Any, width: int, as_sparse: bool, **chunks: Any) -> Any:
    """Call a fit's function on the host's rows, in parts that hold ``width`` numbers a row.

    Its two halves are compiled apart, so that another output or cost compiles only the decoder.
    With ``as_sparse``, each part's label sets become a CSR array.
    """
    names, (kind, *kinds) = function.kinds
    first = Predictor(
        function.scale, function.members, None, None, "", (), (names, tuple(kinds)), function.rank
    )
    second = function.replace(scale=None, members={}, kinds=(names, (kind,)))

    def of_part(part: Any) -> Any:
        if fit.decodes_on_host:
            output, is_finite = function.decode(fit.evidence(part)), np.ones(part.shape[0], bool)
        elif fit.host_parts:
            output, is_finite = rows.apply(_decoded, second, Inputs(fit.evidence(part)))
        else:
            part = Inputs(part) if isinstance(part, Inputs) else part
            chunks["then"] = _decoded, second
            output, is_finite = rows.apply(Predictor.evidence, first, part, **chunks)
        return jax.tree.map(_compressed, output) if as_sparse else output, is_finite

    output, is_finite = rows.in_parts(of_part, X, width)
    require_finite(is_finite)
    return output


def _decoded(function: Predictor, evidence: Evidence) -> tuple[Any, jax.Array]:
    """The output, and whether each row has finite evidence and an output without NaN."""
    output = function.decode(evidence)
    fine = [jnp.isfinite(leaf) for leaf in jax.tree.leaves(evidence)]
    fine += [~jnp.isnan(leaf) for leaf in jax.tree.leaves(output)]
    return output, jnp.all(jnp.stack([each.reshape(len(each), -1).all(1) for each in fine]), 0)


def _compressed(output: np.ndarray) -> Any:
    return sp.csr_array(output) if output.dtype == bool else output
