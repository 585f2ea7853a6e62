"""Rebuild pretrained detectors by name, from your own copies of the image sets.

python scripts/checkpoints/train_checkpoints.py median --ucid DIR --camera DIR --casia DIR --out DIR

With no names it rebuilds all. Those that are already in --out are kept.
"""

import argparse
import logging
from pathlib import Path

from checkpoint_recipes import RECIPES, SOURCES


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    for source in SOURCES:
        parser.add_argument(f"--{source}", type=Path, metavar="DIR")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--leave-out", choices=SOURCES, help="train without this source")
    parser.add_argument("--device")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")

    if unknown := {*options.names} - {*RECIPES}:
        parser.error(f"unknown name {min(unknown)}; choices: {', '.join(RECIPES)}")
    recipes = {name: RECIPES[name] for name in options.names or RECIPES}
    if left_out := options.leave_out:
        mixed = {name: recipe for name, recipe in recipes.items() if len(recipe.draws) > 1}
        recipes = {
            f"{name}-without-{left_out}": recipe.without(left_out) for name, recipe in mixed.items()
        }
    starts = {recipe.start: RECIPES[recipe.start] for recipe in recipes.values() if recipe.start}
    recipes = starts | recipes
    for name, recipe in recipes.items():
        if missing := [source for source in recipe.draws if not vars(options)[source]]:
            parser.error(f"{name} needs --{missing[0]}")

    for name, recipe in recipes.items():
        path = options.out / f"{name}.safetensors"
        if not path.exists():
            print(f"training {name}", flush=True)
            data = recipe.dataset(vars(options))
            recipe.train(data, options.device, path).save(path, half=True)


if __name__ == "__main__":
    main()
