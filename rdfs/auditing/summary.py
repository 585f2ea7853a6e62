"""Says in a few sentences what an audit found."""

from collections.abc import Sequence

from rdfs.auditing.curves import WORST
from rdfs.core.goals import HIDE
from rdfs.report.rows import Row, where

# Nobody can see a change of this PSNR or more.
_INVISIBLE = 45


def summarise(results: Row) -> str:
    """The figure for photos comes first, as people ask about photos."""
    about, parts = results["about"], []
    who = "an attacker who lacks only the key" if about["keyed"] else "an attacker who knows it"
    if results["photos"]:
        parts.append(_of_photos(results["photos"], who))
    if results["curves"]:
        parts.append(_of_patches(about, results["clean"], results["curves"], who))
    if not all(row["passed"] for row in results["checks"]):
        parts.append("A check for weak attacks failed, so the true figures may be lower.")
    return " ".join(parts)


def _of_photos(photos: Row, who: str) -> str:
    (before, *rows), alarms = photos["curve"], photos["false_alarms"]
    return (
        f"On whole photos, this detector flags {_percent(alarms['value'])} of {alarms['count']} "
        f"pristine ones and {_percent(before['caught']['value'])} of {before['caught']['count']} "
        f"manipulated ones. Against {who}, it flags {_where_it_gives_way(rows, 'caught')}"
    )


def _of_patches(about: Row, clean: Row, curves: Sequence[Row], who: str) -> str:
    direction = curves[0]["direction"]
    before, *rows = where(curves, direction=direction, attacker=WORST)
    count, share = before["right"]["count"], _percent(before["right"]["value"])
    if direction != HIDE:
        return (
            f"With no attack, this detector's balanced accuracy is "
            f"{_percent(clean['accuracy']['value'])}. Of the {count} samples that were attacked "
            f"({direction}), {share} held before; against {who}, it holds "
            f"{_where_it_gives_way(rows, 'right')}"
        )
    return (
        f"Set for {_percent(about['false_alarms'])} false alarms "
        f"({_percent(clean['false_alarms']['value'])} on the test images), this detector catches "
        f"{_percent(clean['detection']['value'])} of {clean['detection']['count']} manipulated "
        f"{about['unit']} with no attack. Of the {count} that were attacked, it caught "
        f"{share} before; against {who}, it catches {_where_it_gives_way(rows, 'right')}"
    )


def _where_it_gives_way(rows: Sequence[Row], column: str) -> str:
    """The last budget at which half are left, and the first at which they are not."""
    attacked = [(row["psnr"], row[column]["value"]) for row in rows]
    held = [(psnr, share) for psnr, share in attacked if share >= 0.5]
    lost = attacked[len(held) :]
    parts = [f"{_percent(share)} at {psnr:g} dB" for psnr, share in (*held[-1:], *lost[:1])]
    is_invisible = lost and lost[0][0] >= _INVISIBLE
    return " but only ".join(parts) + (", a change that nobody can see." if is_invisible else ".")


def _percent(share: float) -> str:
    """With the digits that the tables have."""
    return f"{100 * share:.1f}".removesuffix(".0") + "%"
