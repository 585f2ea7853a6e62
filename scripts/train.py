"""Train a detector on the best device present, and protect it with a new key.

python scripts/train.py PHOTOS OUT_FOLDER
"""

import argparse
import logging
from pathlib import Path

import rdfs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("photos", type=Path)
parser.add_argument("out", type=Path, help="a folder to create")
parser.add_argument("--model", default="bsnet")
parser.add_argument("--task", default="median")
parser.add_argument("--patches", type=int, default=200_000)
parser.add_argument("-k", type=int, default=30)
options = parser.parse_args()
logging.basicConfig(level=logging.INFO, format="%(message)s")

data = rdfs.PatchDataset(options.photos, task=options.task)
key = rdfs.Key.generate()
key.save(options.out / "secret.key")

detector = rdfs.train(options.model, data, patches=options.patches)
detector.save(options.out / "detector.safetensors")
print("original: ", rdfs.evaluate(detector, data))

protected = rdfs.protect(detector, data, key=key, k=options.k)
protected.save(options.out / "protected.safetensors")
print("protected:", rdfs.evaluate(protected, data))
