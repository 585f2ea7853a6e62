from pathlib import Path

import cv2
import numpy as np
import pytest
import skimage.data
import tifffile
from helpers import SHARED, needs_shared, noise, save
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.imaging.images import image_hash, to_grey

RGB = noise(0, (40, 50, 3))
LUMA = RGB @ np.array([0.299, 0.587, 0.114])


@pytest.mark.parametrize(
    ("mode", "name"), [("RGB", "a.PNG"), ("RGBA", "a.png"), ("CMYK", "a.TIF"), ("RGB", "a.bmp")]
)
def test_colour_becomes_luma(tmp_path, mode, name):
    Image.fromarray(RGB).convert(mode).save(tmp_path / name)
    pixels = rdfs.read_image(tmp_path / name)
    assert pixels.dtype == np.uint8
    assert np.abs(pixels - LUMA).max() <= 0.51
    assert np.array_equal(to_grey(rdfs.read_image(tmp_path / name, colour=True)), pixels)


def test_palette_gives_colours_not_indices(tmp_path):
    image = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    image.putpalette([200, 200, 200, 10, 10, 10])
    image.save(tmp_path / "a.png", transparency=bytes([128, 255]))
    assert rdfs.read_image(tmp_path / "a.png").tolist() == [[200, 10]]


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
def test_sixteen_bits_are_scaled_not_clipped(tmp_path, name):
    grey = noise(1)
    cv2.imwrite(str(tmp_path / name), grey.astype(np.uint16) * 257)
    assert np.array_equal(rdfs.read_image(tmp_path / name), grey)


def test_floats_are_scaled_or_refused(tmp_path):
    grey = noise(1)
    assert np.array_equal(rdfs.read_image(save(tmp_path / "a.tif", grey / np.float32(255))), grey)
    with pytest.raises(rdfs.InputError, match="values run from"):
        rdfs.read_image(save(tmp_path / "b.tif", grey.astype(np.float32)))


# How each EXIF orientation stores an upright image, by the standard.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: np.transpose,
    6: np.rot90,
    7: lambda x: np.rot90(x, 2).T,
    8: lambda x: np.rot90(x, -1),
}


def oriented(path, upright, orientation, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    stored = np.ascontiguousarray(STORED[orientation](upright))
    return save(path, stored, exif=exif.tobytes(), **options)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "heic", "avif"])
def test_a_rotated_photo_is_read_upright(tmp_path, suffix):
    upright = np.add.outer(np.arange(48), 3 * np.arange(64)).astype(np.uint8)
    for orientation in STORED:
        read = rdfs.read_image(oriented(tmp_path / f"a.{suffix}", upright, orientation))
        assert read.shape == upright.shape and np.abs(read - upright.astype(int)).mean() < 2


@pytest.mark.parametrize("orientation", [3, 5, 6, 8])
def test_a_rotated_photos_heat_map_lies_on_it(run, orientation):
    upright = skimage.data.gravel()[:256, :448].copy()
    upright[:128, :160] = cv2.medianBlur(upright, 5)[:128, :160]
    oriented(Path("a.png"), upright, orientation)
    assert run("detect", "median", "a.png", "--heatmap", "maps")[0] == 0
    drawn = Image.open("maps/a.png")
    red = np.array(drawn)[..., 0] > np.array(drawn)[..., 2]
    assert red.shape == upright.shape and not drawn.getexif()
    assert red[:96, :128].all() and not red[192:].any() and not red[:, 224:].any()


def test_of_an_mpo_file_the_main_photo_is_read(tmp_path):
    main, other = np.full((64, 96), 200, np.uint8), Image.new("L", (32, 32))
    for name in ("a.mpo", "a.jpg"):
        path = save(tmp_path / name, main, format="MPO", save_all=True, append_images=[other])
        assert np.array_equal(rdfs.read_image(path), main)


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 257 * noise(1).astype(np.uint16), photometric="miniswhite")
    assert np.array_equal(rdfs.read_image(tmp_path / "a.tif"), 255 - noise(1))


def test_a_renamed_raw_file_is_not_taken_for_its_thumbnail(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", noise(0, (60, 80, 3)), subfiletype=1)
    with pytest.raises(rdfs.InputError, match="thumbnail"):
        rdfs.read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("shape", [(30, 20), (30, 20, 3)])
def test_a_written_png_has_the_pixels_for_another_decoder(tmp_path, shape):
    rdfs.write_png(tmp_path / "a.png", noise(0, shape)[::-1])
    assert np.array_equal(Image.open(tmp_path / "a.png"), noise(0, shape)[::-1])


def test_heic_is_read(tmp_path):
    ramp = np.tile(np.arange(0, 256, 2, dtype=np.uint8), (128, 1))
    read = rdfs.read_image(save(tmp_path / "a.HEIC", ramp, quality=95))
    assert np.abs(read.astype(int) - ramp).mean() < 2


def test_bad_files_name_their_cause(tmp_path):
    whole = save(tmp_path / "whole.png", noise(0)).read_bytes()
    causes = {"cut.png": "truncated", "text.jpg": "not an image", "shot.NEF": "camera raw"}
    for name, content in zip(causes, (whole[:5000], b"hello", whole), strict=True):
        (tmp_path / name).write_bytes(content)
    for name, cause in (causes | {"absent.png": "No such file"}).items():
        with pytest.raises(rdfs.InputError, match=f"{name}.*{cause}"):
            rdfs.read_image(tmp_path / name)


def test_search_is_recursive_in_natural_order_and_passes_over_stray_files(tmp_path):
    wanted = ["a/img2.JPG", "a/img10.TIF", "b/img1.png"]
    for name in [
        *wanted,
        ".DS_Store",
        "Thumbs.db",
        "a/._img2.JPG",
        ".cache/x.png",
        "@eaDir/x.png",
        "notes.txt",
    ]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    assert find_images(tmp_path) == [tmp_path / name for name in wanted]


def test_hash_depends_on_pixels_and_shape():
    image = noise(0, (4, 6))
    assert image_hash(image) == image_hash(np.asfortranarray(image))
    assert image_hash(image) != image_hash(image.reshape(6, 4))


@needs_shared
def test_unusual_real_files_agree_with_opencv_or_are_refused():
    refused = {}
    for path in find_images(SHARED / "formats"):
        try:
            pixels = rdfs.read_image(path)
        except rdfs.InputError as error:
            refused[path.name] = str(error)
            continue
        if path.suffix == ".HEIC":
            assert pixels.shape == (4032, 3024) and pixels.std() > 10
            continue
        if path.name == "hpredict.tiff":
            # Its colours are stored multiplied by their alpha, and OpenCV leaves them so.
            pixels = pixels * (cv2.imread(str(path), cv2.IMREAD_UNCHANGED)[..., 3] / 255)
        assert np.abs(pixels - cv2.imread(str(path)) @ [0.114, 0.587, 0.299]).max() < 2.5, path
    causes = {"P003908.KDC": "camera raw", "CRW_0305.CRW": "camera raw"}
    causes |= {"rgb32f_color.tiff": "floating-point", "hpredict_cmyk.tiff": "CMYK with alpha"}
    assert refused.keys() == causes.keys() and all(causes[n] in refused[n] for n in causes)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pnm"])
@pytest.mark.parametrize("shape", [(40, 50), (40, 50, 3)])
@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_fewer_bits_than_the_container_are_scaled_or_refused(tmp_path, name, shape, bits):
    pixels, path = noise(0, shape), tmp_path / name
    stored = np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)
    cv2.imwrite(str(path), stored[..., ::-1] if len(shape) == 3 else stored)
    assert np.array_equal(rdfs.read_image(path, colour=True), pixels)
    cv2.imwrite(str(path), stored.clip(max=2**bits - 3))
    with pytest.raises(rdfs.InputError, match="unknown bit depth"):
        rdfs.read_image(path)


def test_a_stated_depth_counts_and_an_unknown_one_is_undecided_or_skipped(run, photos):
    photo = rdfs.read_image(photos / "img1.png").clip(max=240)
    stored = np.rint(photo * (4095 / 255)).astype(np.uint16)
    tifffile.imwrite("stated.tif", stored, extratags=[(281, "H", 1, 4095)])
    assert np.array_equal(rdfs.read_image("stated.tif"), photo)
    tifffile.imwrite("dark.tif", photo // 8 * np.uint16(257))
    assert np.array_equal(rdfs.read_image("dark.tif"), photo // 8)
    tifffile.imwrite("unknown.tif", stored)
    assert "undecided (unknown bit depth" in run("detect", "median", "unknown.tif")[1]
    assert rdfs.detect(rdfs.load("median"), "unknown.tif").verdict == "undecided"
    assert "bit depth" in rdfs.PatchDataset(".", "median").skipped.reasons[Path("unknown.tif")]


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
@pytest.mark.parametrize("exif", [b"Exif\0\0nonsense", b"Exif\0\0II*\0\x08\0\0\0\xff\xff"])
def test_damaged_exif_does_not_cost_the_pixels(tmp_path, name, exif):
    clean = rdfs.read_image(save(tmp_path / "clean" / name, RGB))
    assert np.array_equal(
        rdfs.read_image(save(tmp_path / name, RGB, exif=exif, dpi=(72, 72))), clean
    )


def test_a_very_large_metadata_block_does_not_either(tmp_path):
    history = PngInfo()
    history.add_itxt("XML:com.adobe.xmp", 70_000_000 * "x", zip=True)
    assert np.array_equal(
        rdfs.read_image(save(tmp_path / "a.png", RGB, pnginfo=history), colour=True), RGB
    )


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
def test_a_jpeg_needs_all_its_pixels_but_no_end_marker(tmp_path, options):
    path = oriented(tmp_path / "a.jpg", skimage.data.coffee()[:100, :150], 6, **options)
    whole, expected = path.read_bytes(), rdfs.read_image(path)
    for trailer in (b"", b"\xff", bytes(100), b"\0\0\x01\nImage_UTC_Data\xff\x3fSEFT"):
        path.write_bytes(whole[:-2] + trailer)
        assert np.array_equal(rdfs.read_image(path), expected)
    for length in (*range(len(whole) // 2, len(whole) // 2 + 30), len(whole) - 10):
        for zeros in (0, len(whole)):
            path.write_bytes(whole[:length] + bytes(zeros))
            with pytest.raises(rdfs.InputError, match="cannot read"):
                rdfs.read_image(path)


def test_the_decoders_suffixes_are_read_and_other_images_are_counted(tmp_path, caplog):
    save(tmp_path / "canon.HIF", RGB, format="HEIF")
    save(tmp_path / "scan.j2k", RGB)
    save(tmp_path / "panorama.insp", RGB, format="JPEG")
    for name in ("layers.psd", "notes.txt"):
        (tmp_path / name).write_text("no")
    assert [path.name for path in find_images(tmp_path)] == ["canon.HIF", "scan.j2k"]
    (notice,) = caplog.messages
    assert "2 image files of other kinds (.insp, .psd)" in notice
