"""Each limit is refused quickly, in a process that could not hold the refused result."""

import os
import subprocess
import sys

import pytest

from gdpar import GdparInputError, limits

SCRIPT = """
import sys, time
import numpy as np
from gdpar import GdparInputError
from gdpar.design.identify import check_design
from gdpar.design.learn import learn_design
from gdpar.families.resolve import resolve_families
from gdpar.spec.model import ModelSpec, SlotSpec

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
row = np.arange(1_000_001)
data = {"y": np.sin(row), "x": np.cos(row), "id": row, "f": row % 1000, "site": row // 10}

def fit(a, group=None):
    spec = ModelSpec(("y",), (SlotSpec(0, "mu", True, a),))
    learned = learn_design(spec, data, resolve_families("gaussian", 1), group=group)
    return check_design(*learned, anchors=[0])

for model in ["~C(site)"], ["~C(f)"], ["~C(f %% 100):C(id %% 99)"], ["~bs(x, 900)"], ["~x", "id"]:
    start = time.process_time()
    try:
        fit(*model)
    except GdparInputError as error:
        print(error.limit, time.process_time() - start < 5)
print(fit("~x", "site").passed, "formulaic" in sys.modules)
"""


def test_refusals_under_a_cap_on_memory():
    env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, env=env)
    columns, cells = limits.DESIGN_COLUMNS, limits.DESIGN_CELLS
    expected = [f"{limit} True" for limit in (columns, cells, columns, cells, limits.GROUPS)]
    assert done.stdout.splitlines() == [*expected, "True False"], done.stderr


def test_result_size():
    limits.check_result_size(limits.RESULT_CELLS, "The draws", "Ask for fewer.")
    with pytest.raises(GdparInputError, match=r"4,000,000,000 .* 500,000,000\. Ask for fewer"):
        limits.check_result_size(4000 * 10**6, "The draws", "Ask for fewer.")
