"""Times `rdfs inspect` and `rdfs attack` on one large photo, with their peak memory.

python scripts/benchmarks/benchmark_photo.py PHOTO
"""

import sys
import tempfile
import time
from pathlib import Path

import cv2
from timed_process import timed_rdfs

import rdfs
from rdfs.inspection.files import inspect_files


def main(photo: str, scratch: Path) -> None:
    print("inspect, command:", timed_rdfs("inspect", photo, "--out", str(scratch / "command")))
    for name in ("first", "second"):
        start = time.perf_counter()
        list(inspect_files([photo], out=scratch / name, device=None, force=False))
        print(f"inspect, {name} call in Python: {time.perf_counter() - start:.2f} s")
    filtered, out = scratch / "filtered.png", scratch / "attacked"
    rdfs.write_png(filtered, cv2.medianBlur(rdfs.read_image(photo, colour=True), 5).astype("uint8"))
    print("attack, command:", timed_rdfs("attack", "median", str(filtered), "--out", str(out)))
    print((out / "attack.csv").read_text("utf-8"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
