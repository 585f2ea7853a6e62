import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics

from rdfs.metrics.classification import summarise, threshold_for
from rdfs.metrics.rates import difference, rate


def test_independent_samples_get_wilsons_interval():
    ours = rate(np.arange(1000) < 900, np.arange(1000))
    wilson = stats.binomtest(900, 1000).proportion_ci(method="wilson")
    assert (ours.low, ours.high) == pytest.approx(wilson, abs=2e-4)


def test_a_perfect_score_is_as_sure_as_its_number_of_photos():
    ours = rate(np.ones(600), np.arange(600) // 60)
    wilson = stats.binomtest(10, 10).proportion_ci(method="wilson")
    assert (ours.low, ours.high, ours.count, ours.images) == pytest.approx((*wilson, 600, 10))


@pytest.mark.parametrize("keys", [1, 12])
def test_intervals_cover_the_truth_when_photos_and_keys_cluster(keys):
    rng, photos, covered = np.random.default_rng(0), np.arange(600) // 20, []
    key_spread = 0.5 * (keys > 1)
    truth = stats.norm.cdf(1.2 / np.sqrt(2 + key_spread**2))
    for _ in range(400):
        effects = rng.normal(size=30)[photos] + key_spread * rng.normal(size=(keys, 1))
        found = rate(1.2 + effects + rng.normal(size=(keys, 600)) > 0, photos)
        covered.append(found.low <= truth <= found.high)
    assert 0.92 <= np.mean(covered) <= 0.99


def test_a_difference_is_a_paired_t_interval():
    a, b = np.random.default_rng(0).random((2, 50)) > 0.4
    ours = difference(a, b, np.arange(50))
    assert (ours.low, ours.high) == pytest.approx(
        stats.ttest_rel(1.0 * a, 1.0 * b).confidence_interval()
    )


def test_nothing_counted_is_not_a_zero():
    assert np.isnan(rate([1, 0], [0, 1], [0, 0]).value)


def test_figures_agree_with_scikit_learn(data):
    patches = data.test[np.arange(20, len(data.test))]
    noise = torch.randn(len(patches), generator=torch.Generator().manual_seed(0))
    scores = (noise + patches.labels - 0.5).round(decimals=1)
    ours = summarise(scores, patches.labels, patches.scenes)
    assert ours.auc == pytest.approx(metrics.roc_auc_score(patches.labels, scores))
    assert ours.accuracy.value == pytest.approx(
        metrics.balanced_accuracy_score(patches.labels, scores > 0)
    )


def test_a_threshold_keeps_to_its_false_alarm_rate_even_with_ties():
    scores = torch.stack([torch.arange(200.0), torch.zeros(200)])
    assert (scores > threshold_for(scores, 0.05)[:, None]).sum(dim=1).tolist() == [10, 0]


# The share of bad photos, their rate of errors, that of the others, and the patches of a photo.
CLUSTERED = [(0.1, 0.6, 0.01, 48), (0.02, 1, 0.002, 48), (0.05, 0.3, 0.005, 256), (0, 0, 0.05, 1)]


def errors_of(rng, photos, bad_share, bad, good, patches):
    chances = np.where(rng.random((photos, 1)) < bad_share, bad, good)
    return (rng.random((photos, patches)) < chances).ravel(), np.arange(photos).repeat(patches)


@pytest.mark.parametrize("photos", [3, 5, 9, 20, 60, 100])
@pytest.mark.parametrize("population", CLUSTERED)
def test_intervals_cover_rare_errors_that_sit_in_few_photos(population, photos):
    rng, (bad_share, bad, good, _) = np.random.default_rng(0), population
    truth = bad_share * bad + (1 - bad_share) * good
    found = [rate(*errors_of(rng, photos, *population)) for _ in range(400)]
    assert np.mean([each.low <= truth <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize("photos", [2, 3, 9, 60])
def test_a_difference_covers_one_that_sits_in_few_photos(photos):
    rng, found = np.random.default_rng(0), []
    for _ in range(400):
        errors, names = errors_of(rng, photos, *CLUSTERED[0])
        found.append(difference(errors, rng.random(len(errors)) < 0.01, names))
    assert np.mean([each.low <= 0.059 <= each.high for each in found]) >= 0.93


@pytest.mark.parametrize("photos", [1, 2, 3, 9, 60, 100])
@pytest.mark.parametrize("errors", [1, 2, 5, 10])
def test_a_near_perfect_rate_is_no_surer_than_a_perfect_one(photos, errors):
    names = np.arange(photos).repeat(100)
    perfect, near = (rate(np.arange(len(names)) % 100 >= count, names) for count in (0, errors))
    assert near.high - near.low >= perfect.high - perfect.low
    assert near.low < perfect.low


def test_a_rate_near_one_half_keeps_the_width_of_its_t_interval():
    rng = np.random.default_rng(0)
    for spread in (0, 0.3):
        hits = rng.random((60, 48)) < 0.5 + spread * rng.uniform(-1, 1, (60, 1))
        ours = rate(hits.ravel(), np.arange(60).repeat(48))
        low, high = stats.ttest_1samp(hits.mean(axis=1), 0).confidence_interval()
        assert ours.high - ours.low == pytest.approx(high - low, rel=0.2)
