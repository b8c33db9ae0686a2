"""The study metadata that every fitted model stores."""

from typing import ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.doses import Dose
from .._data.fields import ROUTED_METADATA
from .._data.outcomes import BINARY_OUTCOME
from .._data.study import Study
from .._designs.base import Design
from .._designs.registry import select_design
from .._persistence.serialization import Saveable
from .._tables.encoding import convert_to_sliceable
from .._typing import Array, Data


class BaseFitted(Saveable, BaseEstimator):
    """Base class for estimators that store a study's metadata and encoder."""

    __metadata_request__fit: ClassVar = dict.fromkeys(ROUTED_METADATA, True)

    @property
    def binary_outcome_(self) -> bool:
        return self.outcome_ == BINARY_OUTCOME

    @property
    def arms_(self) -> Array:
        if isinstance(self.treatment_, Dose):
            raise AttributeError("arms_ is undefined if dose=True.")
        return self.treatment_.index.to_numpy()

    @property
    def _design(self) -> Design:
        return select_design(self.treatment_, self.has_instrument_)

    def _store_study_metadata(self, study: Study) -> None:
        validate_data(self, study.raw_X, skip_check_array=True)
        self.encoder_ = study.encoder
        self.treatment_, self.outcome_ = study.target.treatment, study.target.outcome
        self.has_instrument_ = study.target.instrument is not None

    def _check_columns(self, X: Data) -> Data:
        if not hasattr(self, "encoder_"):  # The check builds tags, slow for one row.
            check_is_fitted(self, "encoder_")
        rows = convert_to_sliceable(X)
        validate_data(self, X, reset=False, skip_check_array=True)
        return rows
