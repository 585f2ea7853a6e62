"""What test_distributed.py launches, with one rank and with two."""

import os
import sys

import own_code
import torch
from helpers import SMALL_STUDY
from torch import nn

import rdfs
from rdfs.cli import main
from rdfs.core.disk.tensor_files import write_tensors

photos, rank = sys.argv[1], int(os.environ.get("RANK", "0"))
study = SMALL_STUDY
common = ["--device", "cpu", "--json"]
assert main(["study", str(study), "--images", photos, "--out", "study", *common]) == 0
options = ["--task", "median", "--model", "own_code:network", "--patches", "640", "--out", "made"]
assert main(["train", photos, *options, *common]) == 0

data = rdfs.PatchDataset(photos, "median")
torch.manual_seed(rank)
plain, normalised = own_code.network(), own_code.network()
plain.features.norm = nn.Identity()
seen = []
plain.features.register_forward_hook(lambda m, x, _: seen.append(len(x[0]) * m.training))
# Three pairs do not halve evenly.
settings = {"patches": 120, "epoch": 60, "batch_size": 6, "mixed_precision": False, "device": "cpu"}
for name, network in {"plain": plain, "normalised": normalised}.items():
    weights = rdfs.train(network, data, learning_rate=0.02, **settings).state_dict()
    write_tensors(f"{name}-{rank}", weights, {"patches": sum(seen)}, force=False)
