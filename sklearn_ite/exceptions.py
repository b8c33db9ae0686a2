"""Warning categories, for use in warning filters."""


class OverlapWarning(UserWarning):
    """Many rows have almost no overlap with the other arm."""


class CovariateWarning(UserWarning):
    """A column of X is probably misspecified, or leaks the outcome."""


class OutlierWarning(UserWarning):
    """A row's outcome is far outside the range of all others."""


class DuplicateRowsWarning(UserWarning):
    """Some rows are exact copies of others, so they are not independent."""


class WeakInstrumentWarning(UserWarning):
    """An instrument's first-stage F statistic is too low for a reliable estimate."""
