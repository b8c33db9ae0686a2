"""Render matplotlib displays as images for the view model."""

from base64 import b64encode
from io import BytesIO
from typing import Any

lazy from matplotlib import rc_context
lazy from matplotlib.figure import Figure

from ..inspection._fonts import LAST_RESORT_FAMILY
from ._view_model import Image

FIGURE_WIDTH, FIGURE_HEIGHT = 5.2, 3.3
# The maximum number of treated arms in one figure, and of figures of segments.
MAX_PLOTTED_ARM_COUNT = 5

# Labels are saved as text, so that the browser's fonts render any script. The last
# family only supplies widths for the characters that matplotlib's fonts lack.
_RC_PARAMS: dict[Any, Any] = {
    "svg.hashsalt": "report",
    "svg.fonttype": "none",
    "font.family": ["sans-serif", LAST_RESORT_FAMILY],
    "font.size": 9,
}


def render_display(display: Any, caption: str, height: float = FIGURE_HEIGHT) -> Image:
    """Plot `display` without pyplot, which would retain and show the figure."""
    with rc_context(_RC_PARAMS):
        figure, buffer = Figure((FIGURE_WIDTH, height), layout="constrained"), BytesIO()
        display.plot(figure.subplots())
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return Image(b64encode(buffer.getvalue()).decode(), caption)
