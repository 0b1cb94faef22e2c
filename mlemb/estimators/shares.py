"""A data-parallel fit in which each device, and perhaps each host, has only a share of the rows.

Every function here exchanges something with the other hosts, so all must call it together.
"""

import dataclasses
from typing import Any

import jax
import numpy as np
import scipy.sparse as sp

from mlemb.estimators.fit import Job
from mlemb.features.inputs import Inputs
from mlemb.features.scaling import Scaler
from mlemb.functional.sparse import SparseRows
from mlemb.members import Sample
from mlemb.methods._shared import distinct_sets
from mlemb.training import TrainingData, sharding
from mlemb.training.sharding import from_all_hosts


def are_shares(sample: Sample, **names: Any) -> bool:
    """Whether the hosts have different rows. Their columns, and any ``names``, must be the same."""
    X = sample.X.arrays if isinstance(sample.X, Inputs) else sample.X
    shapes = [part.shape[1:] for part in jax.tree.leaves(X)]
    for what, mine in {"features": shapes, "labels": sample.labels.shape[1], **names}.items():
        if len(set(sharding.json_from_all_hosts(repr(mine)))) > 1:
            raise ValueError(
                f"The hosts differ in their {what.replace('_', ' ')}. Give each the same columns "
                "in the same order, and y as a matrix or a table."
            )
    return not sharding.hosts_agree((X.data if sp.issparse(X) else X, sample.labels))


def common_scaler(own: Scaler) -> Scaler:
    """The first host's scaling, which must not drop a column that varies only on the others."""
    fields = vars(own) | {"ranks": None}
    ranks = sharding.json_from_all_hosts([[k, v.tolist()] for k, v in (own.ranks or {}).items()])[0]
    scalers = [Scaler(**each) for each in from_all_hosts(fields)]
    first, others = scalers[0], np.max([each.factor for each in scalers], 0)
    differs = np.ptp([each.mean for each in scalers], axis=0) > 0
    factor = np.where(first.factor > 0, first.factor, np.where(others > 0, others, differs))
    expects_empty = any(each.expects_empty for each in scalers)
    tables = {column: np.array(table) for column, table in ranks}
    return dataclasses.replace(first, factor=factor, expects_empty=expects_empty, ranks=tables)


def to_common_shape(data: TrainingData) -> TrainingData:
    """This host's rows in the form, and padded to the number, that serves every host."""
    x = data.features
    width = x.values.shape[1] if isinstance(x, SparseRows) else 0
    forms = from_all_hosts((data.n_rows, width, data.known is not None))
    n_rows, width, has_unknown = map(int, np.max(forms, 0))
    if width:
        x = x if isinstance(x, SparseRows) else SparseRows.from_scipy(sp.csr_array(x))
        width = max(from_all_hosts(x.values.shape[1]))
        x = jax.tree.map(lambda part: np.pad(part, [(0, 0), (0, width - part.shape[1])]), x)
    is_plain = data.known is not None or not has_unknown
    known = data.known if is_plain else np.ones(data.labels.shape, bool)
    return data.replace(features=x, known=known).padded(n_rows)


def split(job: Job, are_own: bool) -> Job:
    """The job with its rows spread over the devices. Shares take the first host's config."""
    if are_own:
        numbers, structure = jax.tree.flatten(job.config)
        job = job.replace(
            config=jax.tree.unflatten(structure, from_all_hosts(jax.device_get(numbers))[0])
        )
    sharding.check_hosts_agree(job.arguments[0], None if are_own else job.data)

    def spread(rows: TrainingData | None) -> TrainingData | None:
        return rows and sharding.split_rows(rows, are_own=are_own)

    return job.replace(data=spread(job.data), validation=spread(job.validation))


def label_sets(sample: Sample) -> Sample:
    """Every host's distinct label sets, as weighted rows without features."""
    sets, which = distinct_sets(sample.labels == 1)
    parts = from_all_hosts((sets, np.bincount(which, sample.weights)))
    sets, weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(None, sets.astype(np.int8), weights, np.arange(len(sets)))
