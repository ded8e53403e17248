import pickle

import numpy as np
import precise
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import gaussgm as gm
from gaussgm import Gaussian

MEAN, COV = np.array([1.0, -2, 0.5]), np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.8]])


@pytest.fixture(params=["moments", "information"])
def law(request):
    if request.param == "moments":
        return Gaussian.from_moments(MEAN, COV)
    return Gaussian.from_information(np.linalg.solve(COV, MEAN), np.linalg.inv(COV))


def test_both_forms_and_the_density(law, rng):
    assert_allclose(law.J @ COV, np.eye(3), atol=1e-14)
    assert_allclose(pickle.loads(pickle.dumps(law)).mean, MEAN)
    points, reference = rng.standard_normal((4, 3)), stats.multivariate_normal(MEAN, COV)
    assert_allclose(law.logpdf(points), reference.logpdf(points))
    assert law.entropy() == pytest.approx(reference.entropy())
    assert_allclose(np.cov(law.sample(50_000, rng=0).T), COV, atol=0.04)


def test_conditioning_divides_the_joint_by_the_marginal(law):
    x = np.array([0.3, 0.1, -1])
    assert law.condition([2, 0], x[[2, 0]]).logpdf(x[1]) == pytest.approx(
        law.logpdf(x) - law.marginal([2, 0]).logpdf(x[[2, 0]])
    )


def test_transform_product_and_quotient(law):
    moved = law.transform([[1, 1, 0]], 3, cov=0.5)
    assert_allclose([moved.mean[0], moved.var[0]], [2, 4.7])
    other = Gaussian.from_moments([0, 1, 2], 2)
    assert_allclose((law * other).cov, np.linalg.inv(np.linalg.inv(COV) + np.eye(3) / 2))
    assert_allclose((law * other / other).mean, MEAN)


def test_kl_is_its_integral():
    p, q = stats.norm(1, 2), stats.norm(-1, 3)
    expected = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), -30, 30)[0]
    assert Gaussian.from_moments(1, 4).kl(Gaussian.from_moments(-1, 9)) == pytest.approx(expected)
    assert Gaussian.from_moments(MEAN, COV).kl(Gaussian.from_moments(MEAN, 1)) == pytest.approx(
        (3.8 - 3 - np.linalg.slogdet(COV)[1]) / 2
    )


def test_a_form_that_does_not_exist():
    message, degenerate = Gaussian.from_information(1, -2), Gaussian.from_moments([0, 0], np.ones((2, 2)))
    with pytest.raises(gm.NotPositiveDefiniteError, match="indefinite"):
        _ = message.mean
    with pytest.raises(gm.NotPositiveDefiniteError, match="singular"):
        _ = degenerate.J
    assert repr(message) == "Gaussian(h=[1.], J=[[-2.]])"
    assert_allclose(degenerate.condition(0, 3).mean, [3])
    assert_allclose(np.diff(degenerate.sample(5, rng=0)), 0, atol=1e-15)
    with pytest.raises(gm.ModelError, match="impossible"):
        degenerate.condition([0, 1], [1, 2])


@pytest.mark.parametrize(
    "call",
    [
        lambda: Gaussian.from_moments([0, 0], [[1, 2], [2, 1]]),
        lambda: Gaussian.from_moments([0, 0, 0], np.eye(2)),
        lambda: Gaussian.from_moments(MEAN, COV).marginal([3]),
        lambda: Gaussian.from_moments(MEAN, COV).marginal([0, 0]),
        lambda: Gaussian.from_moments(MEAN, COV).logpdf([0, 0]),
        lambda: Gaussian.from_moments(MEAN, COV) * Gaussian.from_moments(0, 1),
    ],
)
def test_bad_input(call):
    with pytest.raises(gm.ModelError):
        call()


def test_interval():
    lower, upper = Gaussian.from_moments([1, -2], [4, 0]).interval(0.9)
    assert_allclose([lower[0], upper[0]], stats.norm(1, 2).interval(0.9))
    assert lower[1] == upper[1] == -2


THIN = 100 + np.diag([0, 1e-10, 2e-10])


@pytest.mark.parametrize("origin", [0, 5e6, 1e9])
def test_a_thin_gaussian_keeps_its_mean(origin):
    mean, flat = origin + np.zeros(3), Gaussian.from_information(np.zeros(3), 0)
    thin, message = Gaussian.from_moments(mean, THIN), Gaussian.from_information([1, 0, 0], -np.eye(3))
    for law in (thin * flat, flat * thin, thin / flat, flat * thin * flat, thin * thin):
        assert_allclose(law.mean, mean, rtol=0, atol=1e-6)
    assert_allclose((thin * flat).cov, THIN, rtol=1e-12)
    assert_allclose((thin * thin).cov, THIN / 2, rtol=1e-12)
    assert_allclose((flat / thin * thin * thin).mean, mean, rtol=0, atol=1e-6)
    assert (thin * message).J[0, 0] == thin.J[0, 0] - 1
    # Having read J must not send conditioning through h.
    assert_allclose(thin.condition(0, origin + 3).mean, origin + 3, rtol=0, atol=1e-6)


@pytest.mark.parametrize("origin", [0, 5e6])
def test_products_far_from_the_origin_match_high_precision(origin):
    mean, everything = origin + np.zeros(3), [0, 1, 2]
    for z, cov in ((mean + np.array([3, 1, 2]), COV), (mean + 1, 2 * THIN), (mean + 4, 1e12 * COV)):
        truth = precise.factor_graph(3, [(everything, np.eye(3), mean, THIN), (everything, np.eye(3), z, cov)])
        product = Gaussian.from_moments(mean, THIN) * Gaussian.from_moments(z, cov)
        assert_allclose(product.mean, truth.mean, rtol=0, atol=1e-6)
        assert_allclose(product.cov, truth.cov, rtol=1e-6)


def test_an_impossible_value_is_impossible_at_any_origin():
    for origin in (0, 1e9):
        twins = Gaussian.from_moments(origin + np.zeros(3), np.ones((3, 3)))
        assert_allclose(twins.condition([0, 1], origin + 0.1).mean, origin + 0.1, rtol=0, atol=1e-6)
        with pytest.raises(gm.ModelError, match="impossible"):
            twins.condition([0, 1], [origin, origin + 0.01])
