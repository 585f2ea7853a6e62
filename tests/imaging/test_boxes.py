"""Lists of face boxes, as people save them."""

from pathlib import Path

import pytest

import rdfs
from rdfs.imaging.faces.boxes import Box, BoxList


@pytest.mark.parametrize(
    "text",
    [
        "image,x,y,width,height\nday 1/é.png,1,2,30,40\n",
        "\ufeffImage; X; Y; Width; Height; note\r\nday 1\\é.png;1;2;30,2;40;a\r\n;;;;;\r\n",
        "x\ty\twidth\theight\timage\n1\t2\t30.0\t40\té.png",
        "sep=;\nFaces of each image\nimage;x;y;width;height\ne\u0301.png;1,204;2;30,2;40",
        "image,x,y,width,height\né.png,1,2,30,40\nSumme,1,2,30,40\n",
        "image,x,y,width,height\né.png,1,2,30,40\nTotal,,,\n",
        '{"é.png": [[1, 2, 30, 40]]}',
        '[{"image": "é.png", "x": 1, "y": 2, "width": 30, "height": 40}]',
    ],
)
def test_box_lists_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "boxes").write_bytes(text.encode())
    boxes = BoxList.read(tmp_path / "boxes")
    assert boxes.of(Path("photos/day 1/é.png")) == [Box(1, 2, 30, 40)]
    assert boxes.of(Path("photos/day 1/other.png")) is None


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"image,x,y,w,h\na,1,2,30,40", "lacks the column 'width'"),
        (b"image,x,y,width,height\na.png,1,2,30,40\n\nb.png,1,2,wide,40", "line 4: .*four numbers"),
        (b"Faces\nimage,x,y,width,height\na,1,2,30,40\nb.png,1,2,30,40", "line 3: 'a' is not"),
        ("image,x,y,width,height\né,1,2,30,40".encode("cp1252"), "UTF-8"),
        (b'{"a.png": [1, 2, 30, 40]}', "four numbers"),
        (b"", "empty"),
        (b"image;x;y;width;height\na;1.200;2;30;40", "1.200 may be thousands"),
    ],
)
def test_a_wrong_box_list_is_refused_with_the_cause(data, message, tmp_path):
    (tmp_path / "boxes").write_bytes(data)
    with pytest.raises(rdfs.InputError, match=message):
        BoxList.read(tmp_path / "boxes")
