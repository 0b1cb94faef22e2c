"""From texts, tables and the names of labels to the arrays that a dual encoder takes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy.sparse as sp

from mlemb.features.documents import Documents
from mlemb.features.inputs import Inputs
from mlemb.features.pure_scaling import ColumnTokens
from mlemb.features.scaling import Features, Scaler, Unscaled
from mlemb.features.terms import count_terms, unit_rows
from mlemb.functional.sparse import SparseRows

if TYPE_CHECKING:
    from mlemb.pretrained.text_model import TextModel

_BLOCK_ROWS = 4096
_BUCKETS, _OPEN_BUCKETS = (2**13, 2**22), 2**18
_LEAST_TOKENS, _MOST_TOKENS = 2**8, 2**17
_ROW_TOKENS, _ROW_TERMS, _NAME_TOKENS, _NAME_TERMS, _MOST_NAMES = 128, 768, 32, 16, 4


@dataclass(frozen=True)
class TokenFeatures:
    """Makes rows of ``terms``, ``tokens``, ``dense`` features and a pretrained ``embedding``.

    A term is a bucket of ``count_terms``, or a column of a sparse matrix. A token is a row of the
    encoder's table: only common terms and those of names have one.

    Attributes:
        n_texts: The number of text columns.
        n_columns: The number of other features.
        n_buckets: How many of the terms are buckets. Sparse columns come after them.
        weights: What each term is multiplied by; for a bucket, its idf.
        tokens: Each term's token, or -1.
        n_used: How many terms have one.
        token_width: The most tokens of a row, which are its heaviest.
        term_width: The same for terms, or 0 to leave them out.
        scaler: Scales the other features.
        model: The frozen text model, or None.
    """

    n_texts: int
    n_columns: int
    n_buckets: int
    weights: np.ndarray
    tokens: np.ndarray
    n_used: int
    token_width: int
    term_width: int
    scaler: Features
    model: "TextModel | None"

    @classmethod
    def fit_transform(
        cls,
        X: Documents,
        row_weights: np.ndarray,
        names: Sequence[Sequence[str]],
        *,
        scale: bool,
        model: "TextModel | None",
        keep_terms: bool = False,
        is_open: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> tuple[Self, Inputs]:
        """Learn from the training rows, and return their arrays too, to read them only once.

        Args:
            X: The rows. They need have no text.
            row_weights: Their weights.
            names: Each label's names. Their terms are preferred as tokens.
            scale: Whether to scale the other features.
            model: A frozen text model.
            keep_terms: Whether rows keep their terms beside their tokens.
            is_open: Whether later rows will be learned too, so that these set no size.
            progress: Called with the work done and all work.
        """
        n, named = len(X.texts), _flat(names)[0]
        scaler = Scaler.fit(X.table, row_weights) if scale and X.table.shape[1] else Unscaled()
        table = _scaled(scaler, X.table)
        # There are about as many buckets as terms, so that no bucket tells which word it was.
        size = sum(map(len, chain(X.texts.flat, named))) // 4
        n_buckets = _OPEN_BUCKETS if is_open else int(np.clip(2 ** size.bit_length(), *_BUCKETS))
        n_terms = n_buckets + table.shape[1] * sp.issparse(table)
        blocks, rows = [], np.zeros(n_terms, int)
        for block in _count(X.texts, table, n_buckets, n_terms):
            blocks.append(block)
            rows += np.bincount(block.indices, minlength=n_terms)
            progress and progress(len(blocks), 2 * -(-n // _BLOCK_ROWS))
        weights = np.log((n + 2) / (rows + 1))
        weights[n_buckets:] = _column_weight(table)
        lengths = np.concatenate([np.diff(block.indptr) for block in blocks])
        # Of a text the heaviest terms will do, but the columns of a matrix may all matter.
        longest = max(16, 2 ** int(np.quantile(lengths, 0.99, method="higher") - 1).bit_length())
        most = _ROW_TOKENS if X.texts.shape[1] else _ROW_TERMS
        term_width = int(np.clip(2 * longest, _ROW_TOKENS, _ROW_TERMS)) * keep_terms
        widths = most if is_open else min(longest, most), term_width
        vocabulary = n_buckets, weights.astype(np.float16), np.full(n_terms, -1, np.int32), 0
        features = cls(X.texts.shape[1], X.table.shape[1], *vocabulary, *widths, scaler, model)
        # A term needs two rows, or a name. Of too many, the frequent ones and those of names stay.
        in_names = np.unique(count_terms(named[:, None], n_buckets).indices)
        rows[in_names] = 3 * rows[in_names] + 2
        common = np.flatnonzero(rows > (not is_open))
        features = features._with_tokens(
            common[np.argsort(-rows[common], kind="stable")], _MOST_TOKENS
        )

        def emptied() -> Iterator[sp.csr_array]:
            for done in range(total := len(blocks)):
                yield blocks.pop(0)
                progress and progress(total + done + 1, 2 * total)

        return features, features._inputs(X, table, emptied())

    @property
    def n_tokens(self) -> int:
        """The size of the encoder's table of tokens. Room to spare lets data share a program."""
        return max(2 ** (self.n_used - 1).bit_length(), _LEAST_TOKENS)

    def transform(self, X: Documents) -> Inputs:
        """The arrays of new rows."""
        table = self._table(X)
        return self._inputs(X, table, _count(X.texts, table, self.n_buckets, len(self.weights)))

    def as_function(self) -> Any:
        """``transform`` in JAX, or None for rows with texts or terms, which only the host makes."""
        if self.n_texts or self.term_width:
            return None
        scale, columns = self.scaler.as_function(), slice(self.n_buckets, None)  # type: ignore[attr-defined]
        if len(self.weights) == self.n_buckets:
            return scale
        weights, tokens = self.weights[columns].astype(np.float32), self.tokens[columns]
        return ColumnTokens(scale, weights, tokens, self.token_width, self.n_tokens)

    def with_names(self, names: Sequence[Sequence[str]]) -> Self:
        """With tokens for all terms of these names."""
        terms = count_terms(_flat(names)[0][:, None], self.n_buckets).indices
        return self._with_tokens(np.unique(terms), len(self.weights))

    def with_rows(self, X: Documents) -> Self:
        """With tokens for the terms of these rows, until the table is twice as large as a fit's."""
        blocks = _count(X.texts, self._table(X), self.n_buckets, len(self.weights))
        terms = np.concatenate([block.indices for block in blocks])
        return self._with_tokens(np.unique(terms), 2 * _MOST_TOKENS)

    def encode_names(self, names: Sequence[Sequence[str]], mix: Any) -> tuple[SparseRows, Any]:
        """The tokens and the embedding of each of some weighted sums ``mix`` of the labels."""
        texts, owners = _flat(names)
        parts = np.ones(len(texts), np.float32), (owners, np.arange(len(texts)))
        sums = mix @ sp.csr_array(parts, (len(names), len(texts)))
        terms = sums @ unit_rows(self._weighted(count_terms(texts[:, None], self.n_buckets)))
        embedding = None if self.model is None else _unit(mix @ embed_names(self.model, names))
        return self._tokens(terms, _width(terms, _NAME_TOKENS)), embedding

    def name_terms(self, names: Sequence[Sequence[str]]) -> SparseRows:
        """The terms of each of a label's first few names, shape ``[L, names, terms]``."""
        texts, owners = _flat([each[:_MOST_NAMES] for each in names])
        places = np.arange(len(texts)) - np.searchsorted(owners, owners)
        terms = self._weighted(count_terms(texts[:, None], self.n_buckets))
        each = heaviest(terms, _width(terms, _NAME_TERMS))
        shape = len(names), places.max(initial=0) + 1, each.values.shape[1]
        indices, values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        indices[owners, places], values[owners, places] = each.indices, each.values
        return SparseRows(indices, values, len(self.weights))

    def _inputs(self, X: Documents, table: Any, blocks: Iterator[sp.csr_array]) -> Inputs:
        arrays = {} if sp.issparse(table) or not self.n_columns else {"dense": table}
        if not self.n_texts and len(self.weights) == self.n_buckets and X.images is None:
            return Inputs(table)
        widths = {"tokens": self.token_width, "terms": self.term_width}
        for name, size in (("tokens", self.n_tokens), ("terms", len(self.weights))):
            if widths[name]:
                shape = len(X.texts), widths[name]
                arrays[name] = SparseRows(np.zeros(shape, np.int32), np.zeros(shape, "f"), size)
        for number, block in enumerate(map(self._weighted, blocks)):
            found = {"tokens": self._tokens(block, self.token_width)}
            found |= {"terms": heaviest(block, self.term_width)} if self.term_width else {}
            at = slice(number * _BLOCK_ROWS, (number + 1) * _BLOCK_ROWS)
            for name, rows in found.items():
                arrays[name].indices[at], arrays[name].values[at] = rows.indices, rows.values
        if self.model is not None:
            arrays["embedding"] = _unit(self.model.embed(X.joined, verbose=X.verbose))
        return Inputs(arrays["tokens"] if len(arrays) == 1 else arrays)

    def _weighted(self, counts: sp.csr_array) -> sp.csr_array:
        values = counts.data * self.weights[counts.indices]
        return sp.csr_array((values, counts.indices, counts.indptr), counts.shape)

    def _tokens(self, terms: sp.csr_array, width: int) -> SparseRows:
        """The heaviest tokens, in rows of length 1."""
        tokens = self.tokens[terms.indices]
        parts = terms.data * (tokens >= 0), np.maximum(tokens, 0), terms.indptr.copy()
        counts = sp.csr_array(parts, (terms.shape[0], self.n_tokens))
        counts.eliminate_zeros()
        rows = heaviest(counts, width)
        return replace(rows, values=_unit(rows.values))

    def _with_tokens(self, terms: np.ndarray, most: int) -> Self:
        """With a token for each of these terms that needs one, in their order, up to a total."""
        # Pairs of words would crowd the other tokens out of a row, and add less.
        is_pair = (terms < self.n_buckets) & (terms % 2 == 1)
        new = terms[~is_pair & (self.tokens[terms] < 0)][: max(most - self.n_used, 0)]
        tokens = self.tokens.copy()
        tokens[np.sort(new)] = self.n_used + np.arange(len(new))
        return replace(self, tokens=tokens, n_used=self.n_used + len(new))

    def _table(self, X: Documents) -> Any:
        X.check_shape(self.n_texts, self.n_columns)
        table = _scaled(self.scaler, X.table)
        if len(self.weights) > self.n_buckets:
            return sp.csr_array(table)
        return table.toarray() if sp.issparse(table) else table


def embed_names(model: "TextModel | None", names: Sequence[Sequence[str]]) -> Any:
    """The direction of each label's names' embeddings, or None without a text model."""
    if model is None:
        return None
    (texts, owners), sums = _flat(names), np.zeros((len(names), model.width))
    if len(texts):
        np.add.at(sums, owners, _unit(model.embed(texts, verbose=False)))
    return _unit(sums)


def as_matrix(rows: Inputs) -> sp.csr_array:
    """The tokens, dense features and embedding of rows side by side, or else their matrix."""
    parts = rows.arrays if isinstance(rows.arrays, dict) else {"dense": rows.arrays}
    kept = [parts[name] for name in ("tokens", "dense", "embedding") if name in parts]
    kept = kept or [parts["matrix"]]
    return sp.hstack(
        [to_scipy(p) if isinstance(p, SparseRows) else sp.csr_array(p) for p in kept], "csr"
    )


def to_scipy(rows: SparseRows) -> sp.csr_array:
    """Rows ``[n, p]`` as a CSR array, without their padding."""
    filled = rows.values != 0
    ends = np.append(0, filled.sum(1).cumsum()).astype(np.int32)
    return sp.csr_array((rows.values[filled], rows.indices[filled], ends), rows.shape)


def _flat(names: Sequence[Sequence[str]]) -> tuple[np.ndarray, np.ndarray]:
    """All names, and the label of each."""
    owners = np.repeat(np.arange(len(names)), [len(each) for each in names])
    return np.array([*chain.from_iterable(names)], object), owners


def _width(X: sp.csr_array, most: int) -> int:
    return min(8 * -(-int(np.diff(X.indptr).max(initial=1)) // 8), most)


def _scaled(scaler: Features, table: Any) -> Any:
    table = scaler.transform(table) if table.shape[1] else np.zeros(table.shape)
    return table.astype(np.float32, copy=False)


def _count(texts: np.ndarray, table: Any, n_buckets: int, n_terms: int) -> Iterator[sp.csr_array]:
    """The terms of each block of rows."""
    for start in range(0, len(texts), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        counts = count_terms(texts[block], n_buckets)
        if n_terms > n_buckets:
            counts = sp.hstack([counts, sp.csr_array(table[block])], "csr")
        yield counts


def _column_weight(table: Any) -> float:
    """What makes a row's sparse columns about as long as the terms of a text."""
    squares = float(table.power(2).sum()) / table.shape[0] if sp.issparse(table) else 0
    return float(np.clip(8 / np.sqrt(squares or 1), 1e-4, 1e4))


def heaviest(X: sp.csr_array, width: int) -> SparseRows:
    """Each row's entries of greatest size, in the order of their columns, and then padding."""
    indices = np.full((X.shape[0], width), X.shape[1] - 1, np.int32)
    values = np.zeros(indices.shape, np.float32)
    # Positive floats sort as their bits do. Of equal ones, the lower column is the heavier.
    sizes = (np.abs(X.data).astype("f").view(np.int32).astype(np.int64) << 32) - X.indices
    ends = X.indptr.tolist()
    for row, (start, end) in enumerate(pairwise(ends)):
        kept: Any = slice(start, end)
        if end - start > width:
            kept = start + sizes[kept].argpartition(-width)[-width:]
        columns = X.indices[kept]
        order = columns.argsort()
        indices[row, : len(order)], values[row, : len(order)] = columns[order], X.data[kept][order]
    return SparseRows(indices, values, X.shape[1])


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-12)).astype(np.float32, copy=False)
