import pickle

import numpy as np
import pytest
import stanli
from scipy import special

from gdpar.families.links import LINKS, LOGIT, PROBIT
from gdpar.families.special import LOG_ROOT_2PI, stirling_error

ETA = np.array([-3, -0.4, 0.02, 1.1, 2.5])  # at 0, the slope of a skew normal's alpha is infinite
each_link = pytest.mark.parametrize("link", LINKS.values(), ids=LINKS)


@each_link
def test_inverse_and_jacobian(link):
    np.testing.assert_allclose(link.link(link.inverse(ETA)), ETA, atol=1e-10)
    slope = (link.inverse(ETA + 1e-5) - link.inverse(ETA - 1e-5)) / 2e-5
    np.testing.assert_allclose(link.log_jacobian(ETA), np.log(slope), atol=1e-6)
    assert link.log_jacobian(1.1) == pytest.approx(link.log_jacobian(ETA)[3])
    far = np.inf if link.name in ("log", "skewness") else 1e4
    np.testing.assert_allclose(
        link.inverse(np.array([-1e4, 1e4])), np.clip((-far, far), *link.bounds)
    )
    assert pickle.loads(pickle.dumps(link)) is link


@each_link
def test_stan_text_equals_numpy(link):
    text = link.stan_inverse("x + 1")
    function = stanli.Function(
        "f", stan_code=f"functions {{ vector f(vector x) {{ return {text}; }} }}"
    )
    np.testing.assert_allclose(function(x=ETA - 1), link.inverse(ETA), atol=1e-14)


def test_probit_keeps_its_tails():
    assert PROBIT.rescale(np.array([30.0]), LOGIT) == pytest.approx(-special.log_ndtr(-30))


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize(("low", "high"), [(1e-200, 1), (0.01, 100), (8, 100), (1, 1000)])
def test_stirling_error_completes_log_gamma(size, low, high):
    x = np.geomspace(low, high, size)
    log_gamma = (x - 0.5) * np.log(x) - x + LOG_ROOT_2PI + stirling_error(x)
    np.testing.assert_allclose(log_gamma, special.gammaln(x), rtol=1e-14, atol=2e-14)
