"""A kind of detector from outside the package: a linear model on roughness."""

import torch
from torch import nn

import rdfs


class Roughness(nn.Module):
    """Soft counts of small differences between neighbouring pixels."""

    def forward(self, images):
        differences = (255 * images.diff()).abs().flatten(1)
        widths = 2.0 ** torch.arange(-1, 5, device=images.device)
        return (-differences[..., None] / widths).exp().mean(dim=1)


class LeastSquares(rdfs.models.Kind):
    """Least squares on six measures of roughness."""

    trains_by_gradient = False

    def build(self, info):
        return rdfs.FeatureDetector(Roughness(), nn.Linear(6, 1), info, self)

    def fit(self, detector, trainer):
        images, targets, _ = next(trainer.batches(400))
        rows = nn.functional.pad(detector.features(images / 255), (0, 1), value=1).double()
        solution = torch.linalg.lstsq(rows, 10 * targets[:, None].double() - 5).solution.float()
        detector.head.layers.load_state_dict({"weight": solution[:-1].T, "bias": solution[-1]})
        return detector


rdfs.models.register("least-squares", LeastSquares())
