import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("Agg")
    yield
    plt.close("all")
