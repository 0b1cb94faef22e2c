"""What label sets are possible: implications, and groups of at most one label."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

import numpy as np

Label = str | int
MOST_ENUMERATED = 10
"""Up to this many labels, the decoders try every allowed set."""


@dataclass(frozen=True, repr=False)
class Rules:
    """Rules that every label set obeys. Labels go by name or by index.

    Attributes:
        implies: Pairs ``(child, parent)``: a row with the first label has the second too. They may
            form a tree, or give a label several parents. A dict from child to its parent, or to a
            list of them, will do.
        excludes: Groups of labels, of each of which a row has at most one.

    Raises:
        ValueError: If the implications form a cycle, or leave a label no way to be present.

    Example:
        >>> rules = Rules(implies=[("oven", "kitchen")], excludes=[("kitchen", "garden")])
        >>> rules.allows([[1, 1, 0], [1, 0, 0], [0, 1, 1]], ["oven", "kitchen", "garden"]).tolist()
        [True, False, False]
    """

    implies: Any = ()
    excludes: Any = ()

    def __post_init__(self) -> None:
        pairs = _pairs(self.implies) if isinstance(self.implies, Mapping) else self.implies
        implies = _tuples(pairs, "implies", "pairs such as [('oven', 'kitchen')]", most=2)
        excludes = _tuples(self.excludes, "excludes", "groups such as [('low', 'high')]")
        object.__setattr__(self, "implies", implies)
        object.__setattr__(self, "excludes", excludes)
        _check_consistent(implies, excludes)

    def for_labels(self, n_labels: int, names: Sequence[Any] | None = None) -> "Graph":
        """The rules by column, for the decoders. A name goes before an index spelled the same."""
        return _graph(self, n_labels, None if names is None else tuple(map(str, names)))

    def allows(self, y: Any, label_names: Sequence[Any] | None = None) -> np.ndarray:
        """Whether each row of labels ``(n, L)``, or each list of tags, obeys the rules.

        An unknown label breaks none.
        """
        if _is_tags(y):
            named = [label for rule in self.implies + self.excludes for label in rule]
            label_names = list(dict.fromkeys(map(str, named)))
            y = [np.isin(label_names, list(row)) for row in y]
        graph, labels = self._with_labels(y, label_names)
        return graph.allows(labels)

    def complete(self, y: Any, label_names: Sequence[Any] | None = None) -> Any:
        """A copy of labels ``(n, L)``, or of lists of tags, with every implied label added.

        A table stays one.

        Example:
            >>> Rules({"oven": ["kitchen", "appliance"]}).complete([["oven"], ["garden"]])
            [['oven', 'appliance', 'kitchen'], ['garden']]
        """
        if _is_tags(y):
            implied = _ancestors(tuple(map(str, pair)) for pair in self.implies)
            added = ({above for tag in row for above in implied.get(tag, ())} for row in y)
            return [[*row, *sorted(more - set(row))] for row, more in zip(y, added, strict=True)]
        graph, labels = self._with_labels(y, label_names)
        labels = labels.copy()
        for child, above in enumerate(graph.ancestors):
            labels[np.ix_(labels[:, child] == 1, above)] = 1
        return (
            type(y)(labels, y.index, y.columns).astype(y.dtypes) if hasattr(y, "iloc") else labels
        )

    def _with_labels(self, y: Any, names: Sequence[Any] | None) -> tuple["Graph", np.ndarray]:
        labels = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        if labels.dtype == object and labels.ndim == 2 and hasattr(y, "iloc"):
            labels = y.to_numpy(float, na_value=np.nan)
        if labels.ndim != 2:
            raise ValueError(f"y must have one column a label, but its shape is {labels.shape}.")
        names = getattr(y, "columns", None) if names is None else names
        return self.for_labels(labels.shape[1], names), labels

    def __repr__(self) -> str:
        if len(self.implies) + len(self.excludes) > 12:
            return f"<Rules: {len(self.implies)} implications, {len(self.excludes)} groups>"
        return f"Rules(implies={list(self.implies)}, excludes={list(self.excludes)})"


@dataclass(frozen=True)
class Graph:
    """Checked rules between label columns. It is hashable, so it can be a static argument."""

    n_labels: int
    implies: tuple[tuple[int, ...], ...]
    excludes: tuple[tuple[int, ...], ...]

    def for_labels(self, n_labels: int, names: Sequence[Any] | None = None) -> "Graph":
        """Itself, if it is for that many labels."""
        if n_labels != self.n_labels:
            raise ValueError(f"The rules are for {self.n_labels} labels, but there are {n_labels}.")
        return self

    @cached_property
    def ancestors(self) -> list[list[int]]:
        """For each label, all that it implies, directly or not."""
        found = _ancestors(self.implies)
        return [sorted(found.get(label, ())) for label in range(self.n_labels)]

    @cached_property
    def edges(self) -> np.ndarray:
        """The children and their parents, shape ``[2, E]``."""
        return np.array(self.implies, np.int32).reshape(-1, 2).T

    @cached_property
    def lineage(self) -> np.ndarray:
        """Every label beside each of its ancestors, shape ``[2, P]``."""
        return _numbered(self.ancestors)

    @cached_property
    def memberships(self) -> np.ndarray:
        """Every group beside each of its labels, shape ``[2, M]``."""
        return _numbered(self.excludes)

    @cached_property
    def sets(self) -> np.ndarray | None:
        """All allowed sets, the smallest first, or None if the labels are too many."""
        if self.n_labels > MOST_ENUMERATED:
            return None
        sets = (np.arange(2**self.n_labels)[:, None] >> np.arange(self.n_labels)) % 2 == 1
        sets = sets[np.argsort(sets.sum(1), kind="stable")]
        return sets[self.allows(sets)]

    def allows(self, labels: np.ndarray) -> np.ndarray:
        """Whether each row obeys the rules, on the host. NaN breaks none."""
        present, absent, (below, above) = labels == 1, labels <= 0, self.lineage
        if not np.isnan(labels).any():
            below, above = self.edges
        broken = (present[:, below] & absent[:, above]).any(1)
        for group in self.excludes:
            broken |= present[:, group].sum(1) > 1
        return ~broken


def _is_tags(y: Any) -> bool:
    """Whether the rows are lists of names."""
    if not isinstance(y, list | tuple) and len(getattr(y, "shape", ())) != 1:
        return False
    are_lists = all(isinstance(row, list | tuple | set | frozenset | np.ndarray) for row in y)
    return are_lists and len(y) > 0 and all(isinstance(tag, str) for row in y for tag in row)


def _pairs(parents: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return [
        (child, parent)
        for child, above in parents.items()
        for parent in (above if isinstance(above, list | tuple) else [above])
    ]


def _tuples(rules: Any, name: str, example: str, most: float = np.inf) -> tuple[Any, ...]:
    def is_list(value: Any) -> bool:
        return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)

    found = []
    for rule in rules if is_list(rules) else [rules]:
        labels = list(rule) if is_list(rule) else []
        if not 2 <= len(labels) <= most or not all(isinstance(x, str | Integral) for x in labels):
            raise ValueError(f"{name} must be a list of {example}, but it holds {rule!r}.")
        if isinstance(rule, set | frozenset):
            if most == 2:
                raise ValueError(f"{name} needs child and parent in order, not the set {rule!r}.")
            labels.sort(key=str)
        found.append(tuple(str(x) if isinstance(x, str) else int(x) for x in labels))
    return tuple(dict.fromkeys(found))


def _ancestors(implies: Iterable[Any]) -> dict[Any, set[Any]]:
    parents: dict[Label, list[Label]] = {}
    for child, parent in implies:
        parents.setdefault(child, []).append(parent)
    found: dict[Label, set[Label]] = {}
    try:
        for label in graphlib.TopologicalSorter(parents).static_order():
            own = parents.get(label, [])
            found[label] = set(own).union(*(found[parent] for parent in own))
    except graphlib.CycleError as error:
        cycle = " implies ".join(map(repr, reversed(error.args[1])))
        raise ValueError(f"The rules form a cycle: {cycle}. Make these one label.") from None
    return found


def _check_consistent(implies: Iterable[Any], excludes: Iterable[Any]) -> None:
    ancestors = _ancestors(implies)
    for group in excludes:
        if len(members := set(group)) < len(group):
            raise ValueError(f"The group {group!r} of excludes names a label twice.")
        for label, above in ancestors.items():
            if len(both := sorted(members & (above | {label}), key=str)) > 1:
                raise ValueError(
                    f"The rules contradict each other: a row with {label!r} must have both "
                    f"{both[0]!r} and {both[1]!r}, which exclude each other."
                )


@lru_cache(32)
def _graph(rules: Rules, n_labels: int, names: tuple[str, ...] | None) -> Graph:
    shown: Sequence[Label] = names or range(n_labels)
    by_name = {name: column for column, name in enumerate(names or ())}

    def column(label: Label) -> int:
        if str(label) in by_name:
            return by_name[str(label)]
        if isinstance(label, int) and 0 <= label < n_labels:
            return label
        some = ", ".join(map(repr, shown[:8])) + f" and {n_labels - 8} more" * (n_labels > 8)
        advice = " To give them names, pass them as a DataFrame." * (names is None)
        raise ValueError(
            f"The rules name {label!r}, which is no label. The labels are {some}.{advice}"
        )

    parts = [[tuple(map(column, rule)) for rule in part] for part in vars(rules).values()]
    # One label may have stood under its name in one rule, and under its index in another.
    _check_consistent(*([tuple(shown[i] for i in rule) for rule in part] for part in parts))
    return Graph(n_labels, tuple(parts[0]), tuple(parts[1]))


def _numbered(lists: Iterable[Iterable[int]]) -> np.ndarray:
    pairs = [(number, item) for number, items in enumerate(lists) for item in items]
    return np.array(pairs, np.int32).reshape(-1, 2).T
