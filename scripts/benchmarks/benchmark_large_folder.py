"""Trains twice on 200 and on 2,000 generated photos of 12 megapixels. They take 12 GB of disk.

python scripts/benchmarks/benchmark_large_folder.py FOLDER
"""

import argparse
import os
import tempfile
from pathlib import Path

from generated_photos import generate
from timed_process import timed_rdfs

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--counts", type=int, nargs="+", default=[200, 2000])
arguments = parser.parse_args()

print("| photos | run | to the first step | in all | peak memory |\n|---|---|---|---|---|")
for count in arguments.counts:
    generate(photos := arguments.folder / str(count), count)
    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        os.environ["RDFS_CACHE"] = scratch
        for name in ("first", "second"):
            run = timed_rdfs("train", photos, "--task", "median", "--out", Path(scratch, name))
            start = next(at for line, at in run.notices.items() if line.startswith("training on"))
            figures = f"{start:.1f} s | {run.seconds:.0f} s | {run.gigabytes:.2f} GB"
            print(f"| {count} | {name} | {figures} |", flush=True)
