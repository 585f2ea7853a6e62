"""Says in a few sentences what one task of a study found, and no more than its intervals allow."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import mean

from rdfs.report.rows import Row, distinct, only, where

# A gain smaller than this is of no use, so an interval that ends below it rules one out.
_USEFUL_GAIN = 0.1


def findings_of(tables: Mapping[str, list[Row]], task: str, false_alarms: float) -> list[str]:
    own = {name: where(rows, task=task) for name, rows in tables.items()}
    pairs = [
        row
        for row in own["transfer"]
        if row["target"] not in (row["source"], *row["source"].split("+"))
        and row["fooled"]["count"]
    ]
    return [
        _accuracy(own["clean"]),
        *_success(own["attacks"]),
        *_transfer(pairs),
        *_selection(own["rdfs_clean"], own["rdfs_attacked"], false_alarms),
    ]


def _accuracy(rows: Sequence[Row]) -> str:
    text = f"With no attack, balanced accuracy is {_span(rows, 'accuracy')}."
    if weak := distinct(where(rows, better_than_chance=False), "detector", "images"):
        names = ", ".join(f"{detector} on {images}" for detector, images in weak)
        text += (
            f" Not shown to be better than chance: {names}. Other figures for these mean little."
        )
    return text


def _success(rows: Sequence[Row]) -> Iterator[str]:
    qualities = sorted(row["median_psnr"] for row in rows if math.isfinite(row["median_psnr"]))
    if qualities:
        span = " to ".join(dict.fromkeys(f"{psnr:.0f}" for psnr in (qualities[0], qualities[-1])))
        yield (
            f"The attacks fool the detector that they are made on in {_span(rows, 'success')} of "
            f"cases, at a median PSNR of {span} dB."
        )


def _transfer(pairs: Sequence[Row]) -> Iterator[str]:
    if not pairs:
        return
    means = [
        f"{mean(row['fooled']['value'] for row in where(pairs, attack=attack)):.0%} for {attack}"
        for attack in distinct(pairs, "attack")
    ]
    yield f"On average, the share that also fools another detector is {', '.join(means)}."
    most = max(pairs, key=lambda row: row["fooled"]["low"])
    often = sum(row["fooled"]["low"] > 0.5 for row in pairs)
    seldom = sum(row["fooled"]["high"] < 0.5 for row in pairs)
    if not (often or seldom):
        yield "The sample is too small to say so of any one pair: every interval includes 50%."
        return
    unsure = len(pairs) - often - seldom
    yield (
        f"Of {len(pairs)} combinations of attack, source and target, {often} transfer more often "
        f"than not and {seldom} less often"
        + (f"; for {unsure}, the sample is too small to say" if unsure else "")
        + f". The surest is {most['attack']} at margin {most['margin']:g}, from {most['source']} "
        f"to {most['target']}: {_interval(most['fooled'])}%."
    )


def _selection(clean: Sequence[Row], attacked: Sequence[Row], alarms: float) -> Iterator[str]:
    threshold = "equal" if where(clean, threshold="equal") else "own"
    rows = [r for r in where(attacked, threshold=threshold, head="rdfs") if r["gain"]["count"]]
    if not rows:
        return
    at = f"At {100 * alarms:g}% false alarms" if threshold == "equal" else "At its own threshold"
    gains = [row for row in rows if row["gain"]["low"] > 0]
    losses = sum(row["gain"]["high"] < 0 for row in rows)
    if not gains:
        if all(row["gain"]["high"] < _USEFUL_GAIN for row in rows):
            yield f"{at}, RDFS gains under {100 * _USEFUL_GAIN:g} points in all {len(rows)} cases."
        else:
            worse = f", and does worse in {losses} of {len(rows)} cases" if losses else ""
            yield (
                f"{at}, RDFS shows no gain over a head on all features{worse}. "
                "The sample is too small to rule a gain out."
            )
        return
    best = max(gains, key=lambda row: row["gain"]["low"])
    heads = where(clean, threshold=threshold, detector=best["detector"])
    before, after = (
        h["accuracy"]["value"] for h in (only(heads, head="control"), only(heads, k=best["k"]))
    )
    yield (
        f"{at}, RDFS beats a head on all features in {len(gains)} of {len(rows)} cases, and does "
        f"worse in {losses}; chance alone would give about {len(rows) / 40:.1f} of each. "
        f"The surest gain is {_interval(best['gain'])} points, for {best['detector']} at "
        f"K={best['k']} against {best['attack']} at margin {best['margin']:g}. There, accuracy "
        f"with no attack goes from {before:.1%} to {after:.1%}. An attacker who knows of RDFS is "
        "not measured here."
    )


def _span(rows: Sequence[Row], column: str) -> str:
    values = sorted(row[column]["value"] for row in rows if row[column]["count"]) or [math.nan]
    return " to ".join(dict.fromkeys(f"{100 * x:.1f}" for x in (values[0], values[-1]))) + "%"


def _interval(rate: Row) -> str:
    return "{:.0f} [{:.0f}, {:.0f}]".format(*(100 * rate[key] for key in ("value", "low", "high")))
