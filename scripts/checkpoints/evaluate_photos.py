"""Counts a detector's whole-photo verdicts, on pristine photos and on the same ones manipulated.

    python scripts/checkpoints/evaluate_photos.py DETECTOR PHOTOS --task median

Photos that the detector was fitted on, and copies of them, are left out.
"""

import argparse
from collections import Counter, defaultdict

import rdfs
from rdfs.imaging.finding import find_images
from rdfs.imaging.images import image_hash
from rdfs.imaging.scenes import group_scenes, signature_of
from rdfs.imaging.tasks import Task
from rdfs.metrics.rates import rate
from rdfs.models.detector import photos_seen_by

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("detector")
parser.add_argument("photos")
parser.add_argument("--task", required=True)
parser.add_argument("--then", nargs="+", default=["none", "jpeg:95", "jpeg:85", "jpeg:70"])
options = parser.parse_args()

detector = rdfs.load(options.detector, device=None)
verdicts = defaultdict(list)
hashes, signatures = photos_seen_by([detector])
for number, path in enumerate(find_images(options.photos)):
    photo = rdfs.read_image(path)
    scene, *seen = group_scenes([signature_of(photo), *signatures])
    if image_hash(photo) not in hashes and scene not in seen:
        for then in options.then:
            classes = Task.parse(options.task, then=then).make(photo, (number,), (0, 1))
            for truth, pixels in zip(("pristine", "manipulated"), classes, strict=True):
                verdicts[then, truth].append(rdfs.detect(detector, pixels).verdict)

print("then\ttruth\tphotos\tpristine\tundecided\tmanipulated\tcalled manipulated")
for (then, truth), said in verdicts.items():
    counts = [Counter(said)[verdict] for verdict in ("pristine", "undecided", "manipulated")]
    called = rate([verdict == "manipulated" for verdict in said], range(len(said)))
    print(then, truth, len(said), *counts, called, sep="\t")
