"""Each limit is refused quickly, in a process that could not hold the refused result."""

import os
import subprocess
import sys

import pytest

from gdpar import GdparInputError
from gdpar._util import limits

SCRIPT = """
import sys, time
import numpy as np
from gdpar import GdparInputError
from gdpar.data.identify import check_design
from gdpar.data.learn import learn_design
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


FITS = """
import sys, time
import numpy as np
import gdpar

if sys.platform == "linux":
    import resource
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
rng = np.random.default_rng(0)

def attempt(rows, columns, outcomes=1, groups=0, **arguments):
    kind = np.float32 if rows * columns > 10**7 else float  # fits under the cap; a design would not
    data = {f"x{j}": rng.normal(size=rows).astype(kind) for j in range(columns)}
    data["y"] = rng.normal(size=(rows, outcomes)).squeeze()
    if groups:
        data["g"], arguments["group"] = np.arange(rows) % groups, "g"
    start = time.process_time()
    try:
        print(gdpar.gdpar("y ~ .", data, seed=1, **arguments).diagnostics.converged)
    except gdpar.GdparInputError as error:
        print(error.limit, time.process_time() - start < 5)

attempt(20, 2001)
attempt(200, 100, outcomes=60)
attempt(20_000, 1, outcomes=50, groups=10_000)
attempt(300_000, 1, groups=150_000)
attempt(20, 1, iter_sampling=10**8)
attempt(100_000, 1000, groups=100_000)
attempt(600, 200)
attempt(10_000, 2, groups=2_000)
"""


@pytest.mark.slow
def test_whole_fits_under_a_cap_on_memory():
    env = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", FITS], capture_output=True, text=True, env=env)
    refused = [limits.DESIGN_COLUMNS, limits.SHARED_PARAMETERS, limits.GROUP_CELLS]
    refused += [limits.RESULT_CELLS, limits.RESULT_CELLS, limits.GROUP_CELLS]
    expected = [f"{limit} True" for limit in refused]
    assert done.stdout.splitlines() == [*expected, "True", "True"], done.stderr


def test_result_size():
    limits.check_result_size(limits.RESULT_CELLS, "The draws", "Ask for fewer.")
    with pytest.raises(GdparInputError, match=r"4,000,000,000 .* 500,000,000\. Ask for fewer"):
        limits.check_result_size(4000 * 10**6, "The draws", "Ask for fewer.")
