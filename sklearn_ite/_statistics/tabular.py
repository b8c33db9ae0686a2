"""The base class of results that have a table and an HTML representation."""

from abc import ABC, abstractmethod

import pandas as pd


class TabularResult(ABC):
    """A result that can be converted to a frame."""

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """Return the result as a table."""

    def _repr_html_(self) -> str:
        return self.to_frame().to_html(float_format="{:.4g}".format, border=0)
