"""How transfer from one detector to others grows with the attack's margin.

python scripts/evaluate_transfer.py PHOTOS vgg-median bsnet-median bcnet-median
"""

import argparse

import rdfs

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("photos")
parser.add_argument("source")
parser.add_argument("targets", nargs="+")
parser.add_argument("--attack", default="pgd")
parser.add_argument("--patches", type=int, default=100)
options = parser.parse_args()

source = rdfs.load(options.source, device=None)
targets = {name: rdfs.load(name, device=None) for name in options.targets}
data = rdfs.PatchDataset(
    options.photos, task=source.info.task, patch_size=source.info.patch_size, split=(0, 0, 1)
)

for margin in (0, 5, 10, 20):
    attack = rdfs.attacks.create(options.attack, margin=margin)
    result = rdfs.transfer(source, targets, data, attack, patches=options.patches)
    print(f"margin {margin}: source fooled {result.success} at {result.median_psnr:.1f} dB")
    for name, fooled in result.targets.items():
        print(f"    {name}: {fooled} of {fooled.count} patches")
