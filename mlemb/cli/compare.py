"""Train methods on data sets, and print their test costs and times.

Examples:
  mlemb compare digits
  mlemb compare yeast emotions --methods facle,tsle --costs f1,rank
  mlemb compare experiment.toml --splits 0-19 --format latex
"""

import argparse
from typing import Any

from mlemb import experiments
from mlemb.cli import options, shared
from mlemb.estimators.registry import METHODS
from mlemb.workflows import tables


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options."""
    add = parser.add_argument_group("experiment (these override a config)").add_argument
    add("sources", nargs="+", metavar="DATA", help="names of data sets, files, or one TOML config")
    add(
        "--methods",
        type=shared.names,
        help=f"any of {', '.join(METHODS)}, or import paths (default: mincost,facle,tsle)"
        "; with a config, the labels to keep",
    )
    add("--datasets", type=shared.names, help="the data sets of a config to keep")
    add("--costs", type=shared.names, help="of hamming, f1, jaccard, rank, subset (hamming,f1)")
    add("--metrics", type=shared.names, help="micro_f1, macro_f1, example_f1, precision@K, ...")
    add("--protocol", help="facle (50/25/25, the default), tsle (80/20), kfold or given")
    add("--folds", type=int, dest="n_folds", help="the number of folds; implies kfold")
    add("--test", help="a file of test rows; implies the protocol given")
    options.add(parser, "--labels")
    add("--splits", type=shared.numbers, help="split numbers (default: 0-4)")
    add("--seeds", type=shared.numbers, help="seeds for each split (default: 0)")
    add = parser.add_argument_group("running").add_argument
    add("--store", help="the folder of finished runs (default: in the user's cache)")
    add("--fresh", action="store_true", help="fit again what the store already holds")
    add("--batch-size", type=int, help="the most runs in one compiled batch")
    add("--distributed", action="store_true", help="join the other hosts of a pod or cluster job")
    add = parser.add_argument_group("output").add_argument
    add("--format", choices=tables.FORMATS, default="terminal", help="of the table")
    add("--ranks", action="store_true", help="add average ranks and significance tests")
    add("--baseline", metavar="METHOD", help="add paired differences from it, with intervals")
    add("--post-hoc", choices=("wilcoxon", "nemenyi"), default="wilcoxon", help="test of --ranks")
    add("--output", metavar="CSV", help="also write each split's results to this file")
    options.add(parser, "--columns --drop --set --json --quiet --plugin")


def main(
    *,
    json: bool,
    format: str,
    ranks: bool,
    post_hoc: str,
    baseline: str | None = None,
    **given: Any,
) -> int:
    """Run the experiment. The status is 1 if a figure of the table lacks a run."""
    if (ranks or baseline) and format == "csv" and not json:
        raise ValueError("--ranks or --baseline adds tables, and CSV holds only one. Use --json.")
    results, rankings = experiments.compare(
        post_hoc=post_hoc if ranks else None, baseline=baseline, **given
    )
    paired = results.differences(baseline).to_dict("records") if baseline else None

    import jax

    if jax.process_index() == 0 and json:
        shared.print_json(_as_json(results, rankings) | ({"differences": paired} if paired else {}))
    elif jax.process_index() == 0:
        _print_tables(results, rankings, format)
        if paired:
            print(f"\nLess {baseline}, with 95% intervals\n\n{tables.records(paired, format)}")
    return int(results.frame["test"].isna().any())


def _print_tables(results: Any, rankings: dict[str, Any], format: str) -> None:
    print(results.table(format))
    for metric, ranking in rankings.items():
        friedman = tables.number(ranking.friedman_p, 4) or "needs three methods"
        print(f"\n{metric} over {ranking.n_datasets} data sets. Friedman's p: {friedman}\n")
        print(ranking.table(format))


def _as_json(results: Any, rankings: dict[str, Any]) -> dict[str, Any]:
    def plain(ranking: Any) -> dict[str, Any]:
        frames = {"average_ranks": ranking.average_ranks.to_dict(), "caveat": ranking.caveat()}
        return vars(ranking) | frames | {"pairs": ranking.pairs.to_dict("records")}

    return {
        "summary": results.summary().to_dict("records"),
        "runs": results.frame.to_dict("records"),
        "ranks": {metric: plain(ranking) for metric, ranking in rankings.items()},
    }
