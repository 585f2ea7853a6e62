"""The closed forms against Monte Carlo."""

import json
from pathlib import Path

import numpy as np
import pytest

import rdfs
from rdfs.theory import GaussianModel, random_projection, random_selection

N = 12


def model_of(features, rng):
    if features == "independent":
        return GaussianModel.independent(N, 2)
    return GaussianModel.dependent(N, 2, rng, normalised=features == "normalised")


@pytest.mark.parametrize("features", ["independent", "dependent", "normalised"])
@pytest.mark.parametrize("draw", [random_selection, random_projection])
def test_closed_forms_agree_with_monte_carlo(features, draw):
    rng = np.random.default_rng(0)
    model, matrix = model_of(features, rng), draw(N - 1, N, rng)
    reduced, full = model.reduced(matrix), np.linalg.solve(model.covariance, model.mean)
    samples = rng.multivariate_normal(model.mean, model.covariance, 100_000)
    assert np.mean(samples @ full) / np.std(samples @ full) == pytest.approx(2, rel=0.02)
    for k in (1, 4, N - 1):
        rows = matrix[:k]
        weights = np.linalg.solve(rows @ model.covariance @ rows.T, rows @ model.mean)
        clean = samples @ rows.T @ weights
        assert (clean.mean() / clean.std() / 2) ** 2 == pytest.approx(reduced.eta[k - 1], abs=0.015)
        for alpha in (0, 1.2, 2):
            attacked = samples - alpha * np.outer(samples @ full, full) / (full @ full)
            missed = np.mean(attacked @ rows.T @ weights < 0)
            assert missed == pytest.approx(reduced.error(alpha)[k - 1], abs=0.006)
        cosine = weights @ rows @ full / np.linalg.norm(weights) / np.linalg.norm(rows @ full)
        assert np.cos(np.radians(reduced.angle[k - 1])) == pytest.approx(cosine)


def test_independent_features_keep_k_of_n_and_no_angle():
    reduced = GaussianModel.independent(N, 4).reduced(np.eye(N))
    assert reduced.eta == pytest.approx(np.arange(1, N + 1) / N)
    assert reduced.angle == pytest.approx(0, abs=1e-4)
    assert (np.diff(reduced.error(1.2)) > 0).all() and reduced.error(1)[-1] == pytest.approx(0.5)
    with pytest.raises(rdfs.UsageError, match="dependent rows"):
        GaussianModel.independent(N, 4).reduced(np.zeros((2, N)))


def test_the_command_draws_three_figures_and_replaces_nothing(run):
    status, out, _ = run("theory", "-n", 30, "--repeats", 5, "--out", "t", "--json")
    assert status == 0 and len([*Path("t").glob("figure*.pdf")]) == 2 * 3
    full = [row for row in json.loads(out)["errors"] if row["k"] == 30]
    assert all(row["error"] == pytest.approx(float(row["alpha"] > 0), abs=1e-4) for row in full)
    assert run("theory", "--out", "t")[0] == 2
