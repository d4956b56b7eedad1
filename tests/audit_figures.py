"""R's figures for the dependence statistics and for the concordance of learners."""

import json
from pathlib import Path

R = json.loads((Path(__file__).parent / "data/r_dependence_causal.json").read_text("utf-8"))
