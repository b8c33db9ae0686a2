"""The keywords of `Target`. Signatures, routing and slicing derive from this list."""

from collections.abc import Callable
from enum import Enum, auto
from inspect import Parameter, signature
from typing import Annotated, Any, TypedDict, get_type_hints

from .._typing import Data


class KeywordRole(Enum):
    """The input that a keyword describes."""

    TREATMENT = auto()  # How to read t.
    DESIGN = auto()  # A column that can be added to an existing target.
    OUTCOME_COLUMN = auto()  # A column that is read together with y.
    OUTCOME_OPTION = auto()  # How to read y.


class TargetKeywords(TypedDict, total=False):
    """The keywords that `Target` documents. Each defaults to None."""

    control: Annotated[Any, KeywordRole.TREATMENT]
    dose: Annotated[bool | None, KeywordRole.TREATMENT]
    propensity: Annotated[Data, KeywordRole.DESIGN]
    randomized: Annotated[Data, KeywordRole.DESIGN]
    sample_weight: Annotated[Data, KeywordRole.DESIGN]
    groups: Annotated[Data, KeywordRole.DESIGN]
    instrument: Annotated[Data, KeywordRole.DESIGN]
    event: Annotated[Data, KeywordRole.OUTCOME_COLUMN]
    horizon: Annotated[Any, KeywordRole.OUTCOME_OPTION]
    measure: Annotated[str | None, KeywordRole.OUTCOME_OPTION]
    observed: Annotated[Data, KeywordRole.OUTCOME_COLUMN]


def _list_keywords(*roles: KeywordRole) -> tuple[str, ...]:
    hints = get_type_hints(TargetKeywords, include_extras=True)
    return tuple(name for name, hint in hints.items() if hint.__metadata__[0] in roles)


TARGET_KEYWORDS = _list_keywords(*KeywordRole)
DESIGN_KEYWORDS = _list_keywords(KeywordRole.DESIGN)
OUTCOME_KEYWORDS = _list_keywords(
    KeywordRole.OUTCOME_COLUMN, KeywordRole.OUTCOME_OPTION
)
OUTCOME_COLUMNS = _list_keywords(KeywordRole.OUTCOME_COLUMN)
ROUTED_METADATA = ("t", *TARGET_KEYWORDS)


def expand_target_keywords[Function: Callable[..., Any]](
    function: Function,
) -> Function:
    """List the keywords in place of the final ``**keywords`` of a signature.

    scikit-learn's routing, `help` and the manual all read that signature.
    """
    declared = signature(function)
    *leading, _ = declared.parameters.values()
    keywords = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=None)
        for name in TARGET_KEYWORDS
    ]
    vars(function)["__signature__"] = declared.replace(parameters=leading + keywords)
    return function
