from dataclasses import dataclass

import pandas as pd

from gdpar.display import Displayed, View


@dataclass(frozen=True)
class Result(Displayed):
    word: str

    def _view(self):
        table = pd.DataFrame({self.word: [0.123456, 1e9 + 2]}, index=[self.word, "b"])
        return View(self.word, {self.word: self.word, "n": 3}, {self.word: table}, [self.word])


def test_a_dataclass_prints_its_view():
    assert repr(Result("ab")).splitlines() == [
        "ab",
        "  ab  ab",
        "  n   3",
        "",
        "ab",
        "           ab",
        "ab     0.1235",
        "b  1000000002",
        "",
        "ab",
    ]


def test_html_escapes_text_everywhere():
    html = Result("<script>")._repr_html_()
    assert "<script>" not in html
    assert html.count("&lt;script&gt;") == 7
