"""The HTML page, the text and the DataFrame all render one view model."""

from sklearn_ite.reporting._renderers import render_frame, render_html, render_text
from sklearn_ite.reporting._view_model import (
    Answer,
    Image,
    ReportViewModel,
    Section,
    Table,
)

VIEW_MODEL = ReportViewModel(
    title="Title",
    summary="Summary.",
    answers=[Answer("Question?", "Verdict.", "a < b.")],
    sections=[
        Section(
            "Heading",
            ["Paragraph.", Table(["Header"], [["Cell"]]), Image("c3Zn", "Caption.")],
        )
    ],
    warnings=["Warning."],
    settings={"Seed": "0"},
)


def test_html_contains_every_value_in_order():
    html = render_html(VIEW_MODEL)
    expected_fragments = [
        "<h1>Title</h1>",
        "<p>Summary.</p>",
        "<dt>Question?</dt><dd><strong>Verdict.</strong> a &lt; b.</dd>",
        "<h2>Heading</h2>",
        "<p>Paragraph.</p>",
        '<th scope="col">Header</th>',
        "<td>Cell</td>",
        'base64,c3Zn" alt="Caption."',
        "<p>Warning.</p>",
        "<dt>Seed</dt><dd>0</dd>",
    ]
    offsets = [html.index(fragment) for fragment in expected_fragments]
    assert offsets == sorted(offsets)


def test_text_and_frame_contain_the_unescaped_answers():
    assert render_text(VIEW_MODEL) == "Question? Verdict.\n    a < b."
    assert render_frame(VIEW_MODEL).to_dict("index") == {
        "Question?": {"verdict": "Verdict.", "detail": "a < b."}
    }
