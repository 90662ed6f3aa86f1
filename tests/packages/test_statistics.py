"""Likelihoods, regression and time series with statsmodels."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
from statsmodels.miscmodels.ordinal_model import OrderedModel

from tests.packages.judge import check_model

RANDOM = np.random.default_rng(0)
TABLE = sm.add_constant(pd.DataFrame(RANDOM.normal(size=(40, 2)), columns=["a", "b"]))
Y = TABLE @ [1, 0.5, -0.3] + RANDOM.normal(size=40)
COUNTS = pd.Series(RANDOM.poisson(np.exp(Y / 3)))


def test_likelihoods():
    gamma = sm.GLM(np.exp(Y / 3), TABLE, sm.families.Gamma(sm.families.links.Log()))
    counts, ranks = sm.NegativeBinomial(COUNTS, TABLE), OrderedModel(COUNTS.clip(0, 2), TABLE[["a", "b"]])
    check_model(lambda p: counts.loglike(p) + ranks.loglike(p) + gamma.loglike(p[:3]), 0.3, 0.1, -0.1, 0.5)


def test_the_results_of_a_regression():
    def summary(p):
        fit = sm.WLS(Y + p[0] * TABLE.a**2, TABLE, weights=np.exp(p[1] * TABLE.b)).fit()
        return fit.params["a"] + fit.bse["b"] + fit.pvalues["a"] + fit.rsquared + fit.aic

    check_model(summary, 0.3, 0.5)


def test_time_series():
    def summary(p):
        y = Y.to_numpy() + p[0] * np.roll(Y, 1)
        process = sm.tsa.ArmaProcess(np.array([1, -p[0]]), np.array([1, p[1]]))
        return sm.tsa.acf(y, nlags=4).sum() + process.acovf(4).sum() + sm.tsa.filters.bkfilter(y, K=4)[3]

    check_model(summary, 0.3, 0.5)
