"""Fallback fonts and widths for labels in scripts that the default font lacks."""

from functools import lru_cache
from unicodedata import east_asian_width

lazy from matplotlib import font_manager
lazy from matplotlib.axes import Axes
lazy from matplotlib.text import Text

# It maps every character to a placeholder box.
LAST_RESORT_FAMILY = "Last Resort High-Efficiency"


def compute_text_width(text: str) -> int:
    """Return the width of `text`, where a wide East Asian character counts twice."""
    return sum(1 + (east_asian_width(character) in "WF") for character in text)


def add_fallback_fonts(ax: Axes) -> None:
    """Extend the font families of each text on `ax` to cover its characters."""
    for text in ax.findobj(Text):
        if text.get_text().isascii():
            continue
        font = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        missing = {
            character
            for character in text.get_text()
            if not font.get_char_index(ord(character))
        }
        if fallbacks := _find_font_families(frozenset(missing - {"\n"})):
            text.set_fontfamily([*dict.fromkeys([*text.get_fontfamily(), *fallbacks])])


@lru_cache
def _find_font_families(characters: frozenset[str]) -> tuple[str, ...]:
    """Return installed families that together cover the most of `characters`."""
    families = []
    for entry in font_manager.fontManager.ttflist:
        if not characters:
            break
        if entry.name == LAST_RESORT_FAMILY or entry.style != "normal":
            continue
        try:
            font = font_manager.get_font(entry.fname)
        except OSError, RuntimeError:  # matplotlib's font list may be out of date.
            continue
        if covered := {
            character for character in characters if font.get_char_index(ord(character))
        }:
            families.append(entry.name)
            characters -= covered
    return tuple(families)
