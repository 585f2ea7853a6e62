"""Exact float32 on a GPU, and the flags that the caller had."""

import subprocess
import sys

import own_code
import pytest
import torch
from helpers import needs_cuda

import rdfs
from rdfs.attacks import create

FLAGS = """
import torch
from rdfs.core.compute.logits import call
from rdfs.core.compute.precision import exact_float32

backends, cudnn, matmul = torch.backends, torch.backends.cudnn, torch.backends.cuda.matmul

def flags():
    newer = [each.fp32_precision for each in (backends, cudnn, cudnn.conv, cudnn.rnn, matmul)]
    return *newer, backends.mkldnn.matmul.fp32_precision, cudnn.deterministic, cudnn.benchmark

class UsesFlags(torch.nn.Module):
    def forward(self, x):
        with cudnn.flags(enabled=False):
            return x

def check(model):
    before = flags()
    with exact_float32(torch.device("cuda")):
        call(model, torch.ones(1))
        assert "tf32" not in (cudnn.conv.fp32_precision, matmul.fp32_precision)
        assert cudnn.deterministic and not cudnn.benchmark
    assert flags() == before, (flags(), before)

def convolutions_follow():
    backends.fp32_precision = "ieee"
    follow, backends.fp32_precision = cudnn.conv.fp32_precision == "ieee", "none"
    return follow

followed = convolutions_follow()
check(torch.nn.Identity())
assert convolutions_follow() == followed
check(UsesFlags())
assert cudnn.allow_tf32
matmul.allow_tf32 = cudnn.benchmark = True
check(UsesFlags())
assert matmul.allow_tf32
cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = "tf32", "ieee"
check(torch.nn.Identity())
"""


def test_float32_is_exact_inside_and_the_callers_flags_come_back():
    # In a new process, as some of these flags cannot be put back to their default.
    subprocess.run([sys.executable, "-c", FLAGS], check=True)


@needs_cuda
@pytest.mark.parametrize("mixed", [True, False])
def test_no_first_layer_runs_in_tf32_and_no_attack_on_random_algorithms(data, mixed):
    mine, seen, cudnn = own_code.network(), set(), torch.backends.cudnn
    mine.features.conv.register_forward_hook(
        lambda *_: seen.add((cudnn.conv.fp32_precision == "tf32", cudnn.deterministic))
    )
    rdfs.train(mine, data, patches=64, device="cuda", mixed_precision=mixed)
    create("fgsm")(mine, data.test.images[:2], 0)
    assert seen == {(False, True)}
    assert not cudnn.deterministic
