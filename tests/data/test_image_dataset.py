import shutil

import numpy as np
import pytest
import skimage.data
import torch
from helpers import save
from own_networks import class_folders, tinted
from PIL import Image
from torchvision import datasets, transforms

import rdfs
from rdfs.data.pool import each_image, sample_twins
from rdfs.imaging.scenes import group_scenes, signature_of


@pytest.fixture
def folder(tmp_path):
    return class_folders(tmp_path / "set")


def sizes(data):
    return [len(data.hashes[part]) for part in ("train", "validation", "test")]


def test_samples_are_what_torchvision_makes_and_the_pristine_class_is_first(folder):
    data = rdfs.ImageDataset(folder, size=32)
    assert data.classes == ("real", "fake") and sizes(data) == [30, 4, 6]
    usual = transforms.Compose([transforms.Resize((32, 32)), transforms.PILToTensor()])
    for image, label, name in zip(data.test.images, data.test.labels, data.test.names, strict=True):
        assert torch.equal(image, usual(Image.open(folder / name)))
        assert name.startswith(data.classes[label])


def test_training_images_are_only_ever_mirrored(folder, device):
    pool = rdfs.ImageDataset(folder, size=32).train
    upright = pool.cut(each_image(pool, augment=False))
    allowed = torch.cat([upright.images, upright.images.flip(3)])
    near = pool.near(torch.device(device))
    crops = sample_twins(pool, 200, np.random.default_rng(0)).flatten(0, 1)
    drawn = near.cut(crops.to(near.pixels.device))
    found = (drawn.images.cpu()[:, None] == allowed).flatten(2).all(dim=2).nonzero()[:, 1]
    assert torch.equal(upright.targets.repeat(2)[found], drawn.targets.cpu())
    assert 60 < (found >= len(pool)).sum() < 140


def test_large_sets_are_mapped_from_files_with_the_same_pixels(folder, monkeypatch):
    expected = rdfs.ImageDataset(folder, size=32)
    monkeypatch.setenv("RDFS_CACHE_GB", "0")
    monkeypatch.setattr("rdfs.data.loading._MAPPED_FROM_BYTES", 1)
    monkeypatch.setattr("rdfs.data.cache.reading._MAX_BYTES_IN_MEMORY", 1)
    data = rdfs.ImageDataset(folder, size=32)
    assert torch.equal(data.test.images, expected.test.images)
    batches = [d.train.cut(each_image(d.train, augment=True)).images for d in (data, expected)]
    assert torch.equal(*batches)


def test_given_parts_are_kept_and_a_copy_of_a_training_image_is_not_tested(tmp_path):
    class_folders(tmp_path / "train")
    class_folders(tmp_path / "Test", count=4, start=500)
    Image.open(tmp_path / "train/real/0.png").save(tmp_path / "Test/real/copy.jpg", quality=95)
    data = rdfs.ImageDataset(tmp_path, size=32)
    assert sizes(data) == [36, 4, 8] and all(n.startswith("Test/") for n in data.test.names)
    assert sizes(rdfs.ImageDataset(tmp_path, size=32, split=(0, 0, 1))) == [0, 0, 9]


@pytest.mark.parametrize(("start", "separator"), [("", ","), ("\ufeff", ";"), ("sep=\t\r\n", "\t")])
def test_a_table_as_spreadsheets_save_it_keeps_its_groups_together(folder, start, separator):
    rows = [("Path", " Label", "Group")]
    for name in ("real", "fake"):
        rows += [(f"{name}\\{n}.png", name.title() if n else name, f"v{n % 7}") for n in range(20)]
    text = start + "\r\n".join(separator.join(row) for row in [*rows, ("", "", "")])
    (folder / "list.csv").write_bytes(text.encode())
    data = rdfs.ImageDataset(folder / "list.csv", size=32)
    assert data.classes == ("real", "fake") and sum(sizes(data)) == 40
    groups = {int(name[5:-4]) % 7 for name in data.test.names}
    assert len(data.test) == 2 * sum(n % 7 in groups for n in range(20))


def test_pairs_and_a_torch_dataset_give_what_the_folder_does(folder):
    expected = rdfs.ImageDataset(folder, size=32, split=(0, 0, 1)).test
    files = datasets.ImageFolder(folder, transforms.ToTensor())
    for source in (files, files.samples):
        test = rdfs.ImageDataset(source, 32, classes=files.classes, split=(0, 0, 1)).test
        order, wanted = test.hashes.argsort(), expected.hashes.argsort()
        assert torch.equal(test.images[order], expected.images[wanted])
        assert torch.equal(test.labels[order], expected.labels[wanted])
    assert rdfs.ImageDataset(files, 32).classes == ("real", "fake")


def test_mistakes_get_one_line(folder):
    def refused(source, words):
        with pytest.raises(rdfs.RdfsError, match=words) as caught:
            rdfs.ImageDataset(source, size=32)
        assert "\n" not in str(caught.value)

    (table := folder / "list.csv").write_text("path,class\nreal/0.png,real\ngone.png,fake\n")
    refused(table, "line 3: there is no file")
    table.write_text("path,class\nreal/0.png,real\nreal/0.png,fake\n")
    refused(table, "both real and fake")
    normalised = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.1)])
    refused(datasets.ImageFolder(folder, normalised), "move any normalisation")
    shutil.rmtree(folder / "fake")
    refused(folder, "a folder for each class")
    (folder / "fake").mkdir()
    refused(folder, "fake holds no images")
    for suffix, shape, words in (
        ("jpg", (48, 64), "stored differently"),
        ("png", (64, 64), "size"),
    ):
        shutil.rmtree(folder / "fake")
        for number in range(20):
            save(folder / "fake" / f"{number}.{suffix}", tinted(100 + number, 2, shape))
        refused(folder, words)
    assert sum(sizes(rdfs.ImageDataset(folder, size=32, allow_format_cue=True))) == 40


def test_aligned_faces_are_not_one_scene_but_their_copies_are():
    faces = (255 * skimage.data.lfw_subset()[:100]).astype(np.uint8)
    faces = [Image.fromarray(face).resize((128, 128), Image.Resampling.BICUBIC) for face in faces]
    copies = [face.resize((100, 100)) for face in faces]
    scenes = group_scenes([signature_of(np.array(image)) for image in (*faces, *copies)])
    assert len({*scenes[:100]}) == 100 and (scenes[:100] == scenes[100:]).mean() > 0.95


@pytest.mark.parametrize("task", ["median", "clahe", "resize", "awgn", "jpeg", "lsb"])
def test_colour_patches_are_those_of_the_photo(tmp_path, task):
    photo = skimage.data.astronaut()[:200, :250]
    save(tmp_path / "a.png", photo)
    test = rdfs.PatchDataset(tmp_path, task, colour=True, patch_size=96, split=(0, 0, 1)).test
    assert np.array_equal(test.images[1].permute(1, 2, 0), photo[:96, 96:192])
    changed = test.of_class(1, 1).images
    assert (changed != test.images[:1]).any() and (changed[:, 0] != changed[:, 2]).any()


def test_colour_crops_keep_their_channels_and_each_class_its_manipulation(folder):
    def brighter(amount):
        return lambda image: image + np.uint8(amount)

    steps = [brighter(1), "none", brighter(3)]
    steps[0].__name__, steps[2].__name__ = "one", "three"
    data = rdfs.PatchDataset(folder / "real", classes=steps, colour=True, patch_size=40)
    images, targets, _ = data.train.cut(sample_twins(data.train, 40, np.random.default_rng(0)))
    assert (targets == torch.arange(4)).all() and (images[:, :, 0] - images[:, :, 1] == 8).all()
    assert (images - images[:, :1] == torch.tensor([0, 1, 0, 3]).view(4, 1, 1, 1)).all()
