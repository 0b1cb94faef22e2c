"""A CSV file of results that is filled in piece by piece, so that a benchmark can resume."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from mlemb.workflows.outputs import writing


@dataclass(frozen=True)
class ResultFile:
    """A file whose ``keys`` are the columns of a run's data, its method and its number."""

    path: Path
    keys: tuple[str, str, str]

    def holds(self, data: str, method: str, number: int) -> bool:
        """Whether this run is in the file."""
        return (data, method, str(number)) in self._runs(self._read())

    def record(self, rows: pd.DataFrame) -> None:
        """Write rows in place of those of the same runs. The others keep their text."""
        old, new = self._read(), rows.round(6).astype(object).fillna("").astype(str)
        both = pd.concat([old, new], ignore_index=True)
        # Tables follow the order of the file, and take its first fit for the one that compiled.
        places = both[list(self.keys)].apply(lambda column: column.factorize()[0])
        order = places.sort_values(list(places), kind="stable").index
        replaced = old.index[self._runs(old).isin(self._runs(new))]
        with writing(self.path) as file:
            file.write(both.loc[order].drop(replaced).to_csv(index=False).encode())

    def _read(self) -> pd.DataFrame:
        if not self.path.exists():
            return pd.DataFrame(columns=list(self.keys), dtype=str)
        return pd.read_csv(self.path, dtype=str, keep_default_na=False)

    def _runs(self, rows: pd.DataFrame) -> pd.MultiIndex:
        return pd.MultiIndex.from_frame(rows[list(self.keys)])
