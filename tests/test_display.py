import ast
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import gdpar
from gdpar._util.display import Displayed, View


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


def test_our_own_words_print_in_a_windows_code_page():
    package, unprintable = Path(gdpar.__file__).parent, []
    for path in package.rglob("*.py"):
        if "matplotlib" in (source := path.read_text("utf-8")):
            continue
        for line in ast.walk(ast.parse(source)):
            # Docstrings are not printed, nor are the constants that recognise a user's text.
            if isinstance(line, ast.Raise | ast.Return | ast.Assign | ast.AugAssign | ast.Expr):
                is_docstring = isinstance(getattr(line, "value", None), ast.Constant)
                if is_docstring or (path.parent.name == "data" and not line.col_offset):
                    continue
                text = ast.unparse(line)
                if text.encode("cp1252", "replace").decode("cp1252") != text:
                    unprintable.append(f"{path.name}:{line.lineno}")
    assert not unprintable
