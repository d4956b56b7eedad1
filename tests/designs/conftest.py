import numpy as np
import pandas as pd
import pytest

from gdpar.data.learn import learn_design
from gdpar.families.resolve import resolve_families
from gdpar.spec.model import ModelSpec, SlotSpec


@pytest.fixture(scope="session")
def learn():
    """Learn a design with one slot of terms for each outcome."""

    def learn(
        data, a="~x", *, y="y", b=None, x=None, W=None, offsets=(), family="gaussian", **more
    ):
        outcomes = (y,) if isinstance(y, str) else y
        slots = tuple(SlotSpec(k, "mu", True, a, b, x, W, offsets) for k in range(len(outcomes)))
        families = resolve_families(family, len(outcomes))
        return learn_design(ModelSpec(outcomes, slots), data, families, **more)

    return learn


@pytest.fixture(scope="session")
def make_data():
    def make_data(n=40):
        rng = np.random.default_rng(1)
        rows = np.arange(n)
        return pd.DataFrame(
            {
                "y": rng.normal(size=n),
                "x": rng.normal(size=n),
                "z": rng.uniform(1, 3, n),
                "k": rng.integers(1, 100, n),
                "f": np.array(["a", "b", "c"])[rows % 3],
                "h": np.array(["u", "v"])[rows // 3 % 2],
                "g": np.array(["A", "B", "C", "D"])[rows * 4 // n],
                "level": np.array([2.0, 7.0, 3.0, 5.0])[rows * 4 // n],
            }
        )

    return make_data


@pytest.fixture
def data(make_data):
    return make_data()
