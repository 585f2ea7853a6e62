import pytest
import skimage.data
import torch
from helpers import save

import rdfs
from rdfs.cli import main

PRESENT = {"cpu": True, "cuda": torch.cuda.is_available(), "mps": torch.mps.is_available()}


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RDFS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("RDFS_CACHE_GB", raising=False)
        yield


@pytest.fixture(params=[name for name, is_present in PRESENT.items() if is_present])
def device(request):
    return request.param


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # A real CUDA device has a random generator once it is started.
    is_simulated = PRESENT["cuda"] and not (torch.cuda.init() or torch.cuda.default_generators)
    for item in items:
        if item.get_closest_marker("cuda") or "device" in item.fixturenames:
            item.add_marker("device")
        if item.get_closest_marker("cuda") and not PRESENT["cuda"]:
            item.add_marker(pytest.mark.skip(reason="no CUDA device"))
        if item.get_closest_marker("real_machine") and is_simulated:
            item.add_marker(pytest.mark.skip(reason="the CUDA device is simulated"))


def pytest_addoption(parser):
    parser.addoption("--trials", type=int, default=30, help="damaged files for each reader")


@pytest.fixture
def trials(request):
    return request.config.getoption("--trials")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Twenty different 192×192 crops of real photos."""
    folder = tmp_path_factory.mktemp("data") / "photos"
    sources = [skimage.data.gravel(), skimage.data.grass(), skimage.data.camera()]
    sources += [skimage.data.astronaut()[..., 1], skimage.data.coffee()[..., 1]]
    corners = [(0, 0), (0, 200), (200, 0), (200, 200)]
    for number in range(20):
        top, left = corners[number // 5]
        crop = sources[number % 5][top : top + 192, left : left + 192]
        save(folder / f"img{number + 1}.png", crop)
    return folder


@pytest.fixture(scope="session")
def data(photos):
    return rdfs.PatchDataset(photos, task="median", split=(10, 4, 6))


@pytest.fixture(scope="session")
def detector():
    return rdfs.load("bsnet-median")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs the command line in an empty folder. Returns its status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        status = main([str(argument) for argument in arguments])
        return status, *capsys.readouterr()

    return command
