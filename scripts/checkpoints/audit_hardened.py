"""Audits the hardened detectors' verdicts on the test photos of UCID and of the left-out cameras.

    python scripts/checkpoints/audit_hardened.py median clahe \\
        --ucid DIR --camera DIR --more-cameras DIR --casia DIR
"""

import argparse

from photo_sources import add_source_options, source_folders, split_sources

import rdfs
from rdfs.cli import keep_freed_memory


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="+", choices=("median", "clahe"))
    parser.add_argument("--sources", nargs="+", default=("ucid", "camera"))
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--longer", type=int, default=0, help="as in the audit")
    parser.add_argument("--photos", type=int, default=100)
    add_source_options(parser)
    options = parser.parse_args()
    keep_freed_memory()
    photos = split_sources(source_folders(options), "test")
    for task in options.tasks:
        detector, others = rdfs.load(f"{task}-hardened"), [rdfs.load(f"tracenet-{task}")]
        for source in options.sources:
            data = rdfs.PatchDataset(photos[source], task, split=(0, 0, 1), held_out_patches=500)
            settings = {name: vars(options)[name] for name in ("steps", "longer", "photos")}
            results = rdfs.audit(
                detector, data, level="photo", budgets=(50, 45), sources=others, **settings
            )
            figures = results["photos"]
            print(
                task,
                source,
                f"false alarms {figures['false_alarms']['value']:.1%}",
                results["checks"],
            )
            for row in figures["curve"]:
                caught, cleared = (f"{row[name]['value']:.1%}" for name in ("caught", "cleared"))
                print(
                    f"  {row['psnr']} dB: {caught} flagged, {cleared} cleared",
                    row["lost_to"],
                    flush=True,
                )


if __name__ == "__main__":
    main()
