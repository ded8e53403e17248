import numpy as np
from equivalent import SPARSE, UNITS, computes_nothing, equivalent, sixteenths
from problems import covariance

import gaussgm as gm

computes_nothing("Gaussian.dim")


def gaussian(change, x, rank=None):
    mean, cov = sixteenths(change.rng.normal(size=4)), covariance(change.rng, 4, rank)
    return gm.Gaussian.from_moments(x.point(mean), change.matrix(x.cov(cov)))


@equivalent([*UNITS, *SPARSE, "pandas"])
def test_densities(change):
    x = change.axis(4)
    a, b = gaussian(change, x), gaussian(change, x)
    return {
        "moments": [x.point_back(a.mean), x.var_back(a.var), x.step_back(a.std)],
        "J": x.precision_back(a.J),
        "logpdf": a.logpdf(x.point(np.eye(4))) + x.log_scale,
        "entropy": a.entropy() - x.log_scale,
        "kl": a.kl(b),
        "interval": [x.point_back(end) for end in a.interval()],
        "from_information": x.law_back(gm.Gaussian.from_information(a.h, change.matrix(a.J))),
    }


@equivalent(UNITS)
def test_products(change):
    x = change.axis(4)
    a, b = gaussian(change, x), gaussian(change, x)
    return {"product": x.law_back(a * b), "quotient": x.law_back(a * b / b)}


@equivalent(UNITS)
def test_parts_of_a_singular_gaussian(change):
    x, z = change.axis(4), change.axis(2)
    law, A = gaussian(change, x, rank=3), sixteenths(change.rng.normal(size=(2, 4)))
    given = law.condition(x.places[:2], x.part(0, 1).point([1, 2]))
    image = law.transform(z.matrix(A, x), z.offset([1, 2], A, x), cov=z.cov(np.eye(2)))
    draws = x.point_back(law.sample(20, rng=0))
    return {
        "marginal": x.part(3, 1).law_back(law.marginal(x.places[[3, 1]])),
        "condition": x.part(2, 3).law_back(given.marginal(np.argsort(np.argsort(x.places[2:])))),
        "transform": z.law_back(image),
        "rank of draws": np.linalg.matrix_rank(draws - draws[0], tol=1e-4),
    }
