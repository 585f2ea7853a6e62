"""Each defence gives an ordinary detector; hardening holds under a key."""

import copy
import shutil
import stat
from pathlib import Path

import numpy as np
import own_code
import pytest
import torch
from helpers import KEY, QUICK_HEADS, noise
from sklearn.metrics import roc_auc_score

import rdfs
from rdfs.core.disk.tensor_files import read_tensors, write_tensors
from rdfs.defences.others import DEFENCES
from rdfs.models.classical.learner import FittedHead, Samples
from rdfs.models.classical.one_and_a_half import OneAndAHalf

ARGUMENTS = {
    "one-and-a-half": {"patches": 300},
    "ensemble": {"others": ["tracenet-median", "spam-median"]},
    "switching": {"others": ["tracenet-median"], "key": KEY},
}


def defended(detector, data, name, **changes):
    arguments = ARGUMENTS.get(name, {"patches": 64}) | changes
    others = [rdfs.load(each) for each in arguments.pop("others", ())]
    return rdfs.defend(detector, data, name, others=others, **arguments)


def caught(detector, patches, **attack):
    images = rdfs.attacks.create("integer", steps=15, **attack)(detector, patches.images, 1).images
    return (rdfs.score(detector, images) > 0).float().mean()


@pytest.mark.parametrize("name", DEFENCES)
def test_a_defence_gives_a_detector_that_is_saved_and_attacked(name, detector, data, tmp_path):
    before = rdfs.score(detector, data.test.images)
    new = defended(detector, data, name, false_alarms=0.1)
    assert torch.equal(before, rdfs.score(detector, data.test.images))
    assert (new.info.task, new.info.then, new.info.recipe["defence"]) == ("median:5", "none", name)
    flagged = rdfs.score(new, data.validation.images)[data.validation.labels == 0] > 0
    assert flagged.sum() == int(0.1 * len(flagged))

    new.save(tmp_path / "a")
    loaded, patches = rdfs.load(tmp_path / "a"), data.test.of_class(1, 2)
    assert torch.allclose(
        rdfs.score(loaded, patches.images), rdfs.score(new, patches.images), atol=1e-3
    )
    assert (stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600) == (name == "switching")
    result = rdfs.attacks.create("integer", psnr=45, steps=6)(loaded, patches.images, 1)
    assert (result.margin >= -rdfs.score(loaded, patches.images) - 1e-3).all()
    assert (result.psnr.isfinite() | result.misclassified).all()


def auc(detector, pristine, manipulated):
    scores = rdfs.score(detector, torch.cat([pristine, manipulated]))
    return roc_auc_score([0] * len(pristine) + [1] * len(manipulated), scores)


@pytest.mark.parametrize(
    ("name", "after"), [("jpeg-aware", "jpeg:75"), ("resize-aware", "resize:1.4")]
)
def test_an_aware_defence_does_better_after_its_processing_than_plain_training(
    name, after, detector, data
):
    processed, short = data.followed_by(after), {"patches": 1600}
    plain = rdfs.train(copy.deepcopy(detector), data, learning_rate=1e-3, **short)
    aware, plain, before = (
        rdfs.evaluate(each, processed).auc
        for each in (defended(detector, data, name, **short), plain, detector)
    )
    assert aware > max(plain, before) + 0.01


def test_resizing_the_input_hides_the_finest_changes(detector, data):
    def effect(model):
        flat = torch.full((1, 1, 64, 64), 0.5)
        chequered = flat + (torch.arange(64) + torch.arange(64)[:, None]) % 2 / 255
        return (model.cpu().features(chequered) - model.features(flat)).norm()

    resized = defended(detector, data, "resize-input", scale=0.5)
    assert effect(resized) < 0.01 * effect(detector)


@pytest.mark.parametrize("name", ["guard", "adversarial-training"])
def test_a_defence_that_trains_on_attacks_catches_those_on_the_original(name, detector, data):
    images = data.test.of_class(1, 20).images
    attacked = rdfs.attacks.create("integer", psnr=55, steps=10)(detector, images, 1).images
    pristine = data.test.of_class(0, 20).images
    new = defended(detector, data, name, patches=960)
    assert auc(new, pristine, attacked) > auc(detector, pristine, attacked) + 0.15


def test_one_and_a_half_classes_flag_what_is_like_neither_class(detector, data):
    strange = torch.from_numpy(noise(0, (8, 1, 64, 64)))
    assert (rdfs.score(detector, strange) < 0).all()
    assert (rdfs.score(defended(detector, data, "one-and-a-half"), strange) > 0).all()


def member_scores(joined, images):
    """Each member's scores, and the composite's before its own threshold."""
    members = torch.stack([rdfs.score(member, images) for member in joined.members])
    return members, rdfs.score(joined, images) + joined.threshold.item()


@pytest.mark.parametrize(("rule", "pool"), [("any", torch.amax), ("mean", torch.mean)])
def test_an_ensemble_pools_its_members_scores(rule, pool, detector, data):
    images = data.test.images[::2]
    joined = defended(detector, data, "ensemble", others=["tracenet-median"], rule=rule)
    members, scores = member_scores(joined, images)
    assert (members[1] - rdfs.score(rdfs.load("tracenet-median"), images)).std() < 1e-3
    assert torch.allclose(scores, pool(members, 0), atol=1e-3)


def test_switching_answers_with_the_member_that_the_key_picks(detector, data):
    joined = defended(detector, data, "switching")
    members, scores = member_scores(joined, data.test.images[::2])
    gaps, chosen = (members - scores).abs().min(dim=0)
    assert gaps.max() < 1e-3
    assert 0.3 < chosen.float().mean() < 0.7
    rekeyed = defended(detector, data, "switching", key=rdfs.Key.throwaway(0, 1))
    images = torch.rand(150, 1, 64, 64, generator=torch.Generator().manual_seed(0))
    assert 0.35 < (rekeyed.choices(images) == joined.choices(images)).float().mean() < 0.65


def test_a_protected_or_own_member_keeps_its_rules(detector, data, tmp_path):
    protected = rdfs.protect(detector, data, key=KEY, k=20, votes=3, **QUICK_HEADS)
    assert len({tuple(row) for row in protected.head.layers.indices.tolist()}) == 3
    joined = rdfs.defend(protected, data, "ensemble", others=[own_code.network()])
    joined.save(tmp_path / "a")
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600
    with pytest.raises(rdfs.UsageError, match="supply its code"):
        rdfs.load(tmp_path / "a")
    loaded = rdfs.load(tmp_path / "a", model=own_code.network())
    images = data.test.images[:4]
    assert torch.allclose(rdfs.score(loaded, images), rdfs.score(joined, images), atol=1e-3)
    with pytest.raises(rdfs.UsageError, match="members first"):
        rdfs.protect(joined, data, key=KEY, k=5)

    tensors, header = read_tensors(tmp_path / "a")
    tensors["members.0.head.layers.indices"] += 1728
    write_tensors(tmp_path / "b", tensors, header, force=False)
    with pytest.raises(rdfs.InputError, match="do not exist"):
        rdfs.load(tmp_path / "b", model=own_code.network())


def test_one_and_a_half_classes_refuse_what_two_classes_would_pass():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    samples = Samples(
        rng.normal(size=(600, 2)) + [6, 0] * labels[:, None], labels, np.arange(600) // 2
    )
    head = FittedHead.fit(OneAndAHalf(), samples, [0, 1], 0)
    points = torch.tensor([[0.0, 0], [6, 0], [-15, 0], [0, 15]])
    assert (head(points) > 0).tolist() == [False, True, True, True]


def test_hardening_raises_what_survives_an_attack(data, device):
    patches = data.test.of_class(1, 30)
    short = {"patches": 4800, "device": device, "false_alarms": 0.05}
    plain, hardened = (rdfs.train("hardnet", data, harden=each, **short) for each in (False, True))
    assert caught(hardened, patches, psnr=50) > caught(plain, patches, psnr=50) + 0.15


def test_a_key_keeps_the_hardening(data):
    public, patches = rdfs.load("median-hardened"), data.test.of_class(1, 40)
    protected = rdfs.protect(public, data, key=KEY, k=100, cached_patches=1600)
    assert protected.info.recipe["attack_psnr"] == 50
    attacked = rdfs.attacks.create("integer", psnr=50, steps=15)(public, patches.images, 1).images
    assert (rdfs.score(protected, attacked) > 0).float().mean() > 0.3


def test_without_k_protect_keeps_to_the_loss_and_says_what_it_bought(run, photos):
    KEY.save("key")
    Path("few").mkdir()
    for number in range(1, 11):
        shutil.copy(photos / f"img{number}.png", "few")
    quick = ("cached_patches=600", "patches=6400", "batch_size=64", "hidden=[32]")
    command = ("protect", "bsnet-median", "few", "--key", "key", "--split", "5,4,1")
    command += tuple(each for setting in quick for each in ("--set", setting))
    status, out, _ = run(*command, "--max-loss", 0.03, "--out", "chosen")
    k = rdfs.load("./chosen").info.protection.k
    assert status == 0 and f"chose K={k}" in out and "points on the original" in out
    run(*command, "-k", 5, "--out", "least")
    held_out = rdfs.PatchDataset("few", "median", split=(5, 4, 1)).validation
    original, chosen, least = (
        ((rdfs.score(rdfs.load(name), held_out.images) > 0) == held_out.labels).float().mean()
        for name in ("bsnet-median", "./chosen", "./least")
    )
    assert original - chosen <= 0.03 < original - least


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--defence", "gaurd"), "did you mean 'guard'"),
        (("--defence", "ensemble"), "--with"),
        (("--defence", "switching", "--with", "tracenet-median"), "needs a key"),
        (("--defence", "guard", "--set", "seed=1"), "unknown key"),
    ],
)
def test_the_command_checks_a_defence_before_reading_images(run, arguments, message):
    status, _, error = run("defend", "bsnet-median", "nowhere", *arguments, "--out", "x")
    assert status == 2 and message in error
