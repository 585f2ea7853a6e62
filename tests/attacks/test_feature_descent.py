"""The attack on feature vectors, against closed forms."""

import numpy as np
import pytest
import torch

from rdfs.attacks import FeatureDescent, margin_for


def test_feature_descent_finds_a_linear_heads_nearest_point():
    weights, start = torch.tensor([3.0, -4.0]), torch.tensor([[10.0, 5.0], [1.0, 5.0]])
    result = FeatureDescent(margin=margin_for(0.1))(lambda x: x @ weights, start, 1)
    distance = (10 + np.log(9)) / 5
    assert result.features[0] == pytest.approx(start[0] - distance * weights / 5, abs=0.01)
    assert result.snr[0].item() == pytest.approx(20 * np.log10(125**0.5 / distance), abs=0.02)
    assert result.success.tolist() == [True, False] and result.misclassified[1]
    assert torch.equal(result.features[1], start[1])


def test_feature_descent_leaves_a_plateau_for_the_other_class():
    def bumps(x):
        return 0.1 + (-x.square().sum(1)).exp() - (-(x - 4).square().sum(1)).exp()

    far_side = torch.tensor([[-1.0, -1.0]])
    assert not FeatureDescent()(bumps, far_side, 1).success
    assert FeatureDescent()(bumps, far_side, 1, towards=torch.tensor([4.0, 4.0])).success
