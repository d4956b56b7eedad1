"""Run the case studies in docs/images, which redraws their pictures: python docs/pictures.py"""

import contextlib
import re
from pathlib import Path

DOCS = Path(__file__).resolve().parent

if __name__ == "__main__":
    for page in sorted((DOCS / "cases").glob("*.md")):
        blocks = re.findall(r"^```python\n(.*?)^```$", page.read_text("utf-8"), re.M | re.S)
        with contextlib.chdir(DOCS / "images"):
            exec("".join(blocks), {})
