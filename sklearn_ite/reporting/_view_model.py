"""The content of a report as plain data. Every value is formatted, unescaped text."""

from dataclasses import dataclass
from typing import NamedTuple


class Answer(NamedTuple):
    """A `question` with a one-sentence `verdict` and the supporting `detail`."""

    question: str
    verdict: str
    detail: str


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


class Image(NamedTuple):
    """An SVG file for an <img> element, where it cannot run scripts or fetch URLs."""

    svg_base64: str
    caption: str


# A string is a paragraph.
type Block = str | Table | Image


class Section(NamedTuple):
    heading: str
    blocks: list[Block]


@dataclass(frozen=True, kw_only=True)
class ReportViewModel:
    """The only input of the HTML, text and DataFrame renderers."""

    title: str
    summary: str
    answers: list[Answer]
    sections: list[Section]
    warnings: list[str]
    settings: dict[str, str]
