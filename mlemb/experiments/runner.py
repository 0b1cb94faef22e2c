"""``run``: from an experiment to its results."""

import os
import sys
import uuid
from typing import Any

import jax
import pandas as pd
from tqdm import tqdm

from mlemb.data.catalogue import cache_folder
from mlemb.experiments.description import Experiment
from mlemb.experiments.fitting import carry_out
from mlemb.experiments.identity import digest
from mlemb.experiments.planning import Run, plan
from mlemb.experiments.results import Results
from mlemb.experiments.store import Store, require_unaltered
from mlemb.training.sharding import json_from_all_hosts
from mlemb.workflows import escaping

_FIGURES = ("test", "validation", "expected", "predict_seconds")
_FACTS = ("fit_seconds", "compile_seconds", "batch_size", "device", "status")


def run(
    experiment: Experiment,
    store: str | os.PathLike[str] | None = None,
    *,
    fresh: bool = False,
    batch_size: int | None = None,
    progress: bool = True,
    keep_models: bool = False,
) -> Results:
    """Carry out every run that the store does not hold yet.

    Under ``jax.distributed``, call it on every host. Each makes an equal share of the runs, and
    all return all results.

    Args:
        experiment: What to run.
        store: The folder of finished runs. By default, one in the user's cache.
        fresh: Fit everything again.
        batch_size: The most runs in one compiled batch. 1 fits them one by one.
        progress: Show the runs done and the time left on standard error.
        keep_models: Keep the fitted models in memory, for ``Results.model``. The store holds
            none, so this fits everything again. Each host keeps those that it fitted.
    """
    if batch_size is not None and batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, but it is {batch_size}.")
    blocks = plan(experiment, json_from_all_hosts(uuid.uuid4().hex)[0])
    runs = [each for block in blocks for each in block]
    if len(set(json_from_all_hosts(digest([each.id for each in runs])))) > 1:
        raise ValueError("The hosts differ in their experiment, data, code or kind of device.")
    disk = Store(cache_folder() / "runs" if store is None else store)
    wanted = [] if fresh or keep_models else runs
    records = _pooled({each.id: record for each in wanted if (record := disk.finished(each))})
    # Only now, so that no host waits for one that has stopped.
    require_unaltered(records.values())
    models: dict[str, Any] = {}
    queue, new = _own_shard(blocks, set(records)), {}
    total, hidden = sum(map(len, queue)), not progress or jax.process_index() > 0
    if records and not hidden:
        print(f"{len(records)} finished runs are read from the store.", file=sys.stderr)
    with tqdm(total=total, unit="run", smoothing=0, disable=hidden or not total) as bar:
        for block in queue:
            title = f"{block[0].data.name}, {block[0].variant.method.label}"
            bar.set_description(escaping.terminal(title))
            for each, outcome in carry_out(block, batch_size, keep_models):
                if "model" in outcome:
                    models[each.id] = outcome.pop("model")
                new[each.id] = disk.write(each, outcome)
                bar.update()
    records |= _pooled(new)
    table = pd.DataFrame([row for each in runs for row in _rows(each, records[each.id])])
    histories = {key: record["history"] for key, record in records.items() if "history" in record}
    return Results(table, histories, models)


def _own_shard(blocks: list[list[Run]], done: set[str]) -> list[list[Run]]:
    """The missing runs are dealt out to the hosts in turn. A repeated run is made once."""
    shard, turn = [], jax.process_index()
    for block in blocks:
        missing = {each.id: each for each in block if each.id not in done}
        done = done | missing.keys()
        shard.append(list(missing.values())[turn :: jax.process_count()])
        turn = (turn - len(missing)) % jax.process_count()
    return list(filter(None, shard))


def _pooled(records: dict[str, Any]) -> dict[str, Any]:
    """The union of every host's records. All hosts must call this together."""
    return {key: record for part in json_from_all_hosts(records) for key, record in part.items()}


def _rows(run: Run, record: dict[str, Any]) -> list[dict[str, Any]]:
    scores = record.get("scores", {})
    return [
        {
            "dataset": run.data.name,
            "method": run.variant.label,
            "split": run.number,
            "seed": run.seed,
            "metric": measure.name,
            "is_cost": measure.lower_is_better,
            "choice": run.variant.choice,
            **{name: scores.get(measure.name, {}).get(name, float("nan")) for name in _FIGURES},
            **{name: record[name] for name in _FACTS},
            "error": record.get("error", ""),
            "run": run.id,
        }
        for measure in run.variant.measures
    ]
