"""Effect modifiers: the subset of the columns of X on which the effect may depend."""

from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from .._persistence.serialization import saved_as
from .._tables.containers import is_arrow_table
from .._tables.encoding import convert_to_table
from .._typing import Array, Data
from .study import Study


@saved_as("modifiers")
class Modifiers(NamedTuple):
    """The modifiers' `names` among `all_names`, and a mask of their encoded columns."""

    names: list[Any]
    all_names: list[Any]
    is_used: Array

    @classmethod
    def from_study(cls, study: Study, names: Any) -> Self:
        indices, encoder = (
            [*dict.fromkeys(study.get_column_indices(names))],
            study.encoder,
        )
        selected_names = [encoder.names_[index] for index in indices]
        return cls(
            selected_names, encoder.names_, np.isin(encoder.source_indices, indices)
        )

    def add_missing_columns(self, X: Data) -> Data:
        """Return `X` with all training columns; absent non-modifiers become NaN."""
        if not hasattr(X, "columns"):
            table = convert_to_table(X)
            if not table.shape[1] == len(self.names) < len(self.all_names):
                return X
            X = pd.DataFrame(table).set_axis(self.names, axis=1)
        columns = X.column_names if is_arrow_table(X) else [*X.columns]
        if len(columns) >= len(self.all_names) or not {*columns} <= {*self.all_names}:
            return X
        for name in self.names:
            if name not in columns:
                raise ValueError(f"X lacks the column {name!r}, one of the modifiers.")
        return pd.DataFrame(convert_to_table(X)).reindex(columns=self.all_names)
