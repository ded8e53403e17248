import numpy as np
from equivalent import FILES, UNITS, computes_nothing, equivalent, sixteenths

import gaussgm as gm
from gaussgm import templates

KINDS = [*UNITS[:2], "pandas", *FILES]
STEPS = 40

computes_nothing("MLEFit.names")


def walk(change):
    z = change.axis(1)
    y = sixteenths(change.rng.normal(size=(STEPS, 1)).cumsum(0) + change.rng.normal(size=(STEPS, 1)))
    return change.table(z.point(y)), z


def variances_back(fit, z):
    return {
        "variances": z.cov_back(np.array([fit.system.process_cov, fit.system.observation_cov])),
        "outcome": [fit.converged, fit.log_likelihood + (STEPS - 1) * z.log_scale],
    }


@equivalent(KINDS, tolerance=1e-3, seeds=[0])
def test_fit_em(change):
    y, z = walk(change)
    return variances_back(gm.fit_em(change.model(templates.local_level(1, observation_cov=1)), y), z)


@equivalent(KINDS, tolerance=1e-4, seeds=[0])
def test_fit(change):
    y, z = walk(change)
    fit = gm.fit(change.model(templates.local_level(1, observation_cov=1)), y)
    cov = fit.parameter_cov
    variances = [fit.parameters, fit.std_errors, *fit.interval(), *fit.to_frame().to_numpy().T]
    return variances_back(fit, z) | {
        "estimates": z.cov_back(np.reshape(variances, (-1, 1, 1))),
        "parameter_cov": z.cov_back(z.cov_back(cov.reshape(-1, 1, 1))),
        "criteria": np.array([fit.aic, fit.bic]) - 2 * (STEPS - 1) * z.log_scale,
        "model": z.cov_back(fit.model.process_cov),
    }


@equivalent(KINDS[:3], tolerance=1e-3, seeds=[0])
def test_fit_mle(change):
    y, z = walk(change)
    fit = gm.fit_mle(lambda p: templates.local_level(np.exp(p[0]), observation_cov=np.exp(p[1])), [0, 0], y)
    return variances_back(fit, z)
