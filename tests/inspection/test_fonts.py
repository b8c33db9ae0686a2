import pandas as pd
import pytest
from matplotlib.figure import Figure

from sklearn_ite.inspection import SubgroupDisplay


@pytest.mark.filterwarnings("error")
def test_a_label_falls_back_to_an_installed_font_that_has_its_glyphs():
    """DejaVu Sans lacks this hiragana, and matplotlib's own STIXGeneral has it."""
    table = pd.DataFrame({"estimate": 0, "low": -1, "high": 1}, ["の", "âge"])
    figure = Figure()
    labels = SubgroupDisplay(table).plot(figure.subplots()).ax_.get_yticklabels()
    figure.draw_without_rendering()
    assert [len(label.get_fontfamily()) for label in labels] == [2, 1]
