"""Fits the built-in traces to real recordings, and prints the table for tiercut/traces/synthetic.py."""

import numpy as np
from scipy.optimize import nnls

from benchmarks.harness import SHARED
from tiercut.traces import synthetic

RECORDINGS = {
    "wifi": "lab-wifi",
    "5g": "speedtest-5g",
    "wifi-campus": "campus-wifi",
    "5g-walking": "walking-5g",
}
CONSTANTS_S = np.array([0.1, 1, 3, 10, 30, 100, 300])
LAGS_S = np.array([0, 1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 70, 100, 150])


def recorded_mbps(name):
    return np.loadtxt(SHARED / "reference" / "traces" / f"{RECORDINGS[name]}.txt")


def autocorrelation(mbps):
    return np.array([np.corrcoef(mbps, np.roll(mbps, lag))[0, 1] for lag in LAGS_S])


def before_mapping(correlations, mbps):
    """Mapping Gaussian noise onto the rates' distribution weakens its correlations; undo that."""
    first, second = np.random.default_rng(0).normal(size=(2, 200_000))
    rates = np.quantile(mbps, np.linspace(0, 1, len(first)))
    gaussian = np.linspace(0, 1, 41)
    partners = (rho * first + np.sqrt(1 - rho**2) * second for rho in gaussian)
    mapped = [
        np.corrcoef(rates[first.argsort().argsort()], rates[p.argsort().argsort()])[0, 1] for p in partners
    ]
    return np.interp(correlations, mapped, gaussian)


def fit(mbps):
    shares, _ = nnls(np.exp(-LAGS_S[:, None] / CONSTANTS_S), before_mapping(autocorrelation(mbps), mbps))
    memory = {
        float(s): round(float(share), 3)
        for s, share in zip(CONSTANTS_S, shares, strict=True)
        if share > 0.005
    }
    percentiles = np.percentile(mbps, synthetic.PERCENTILES)
    return synthetic.Statistics(
        tuple(round(rate) if rate > 5 else round(rate, 1) for rate in percentiles.tolist()), memory
    )


if __name__ == "__main__":
    for name in RECORDINGS:
        print(f'    "{name}": Statistics{tuple(fit(recorded_mbps(name)))},')
