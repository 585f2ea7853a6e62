"""The tables of one task of a study."""

from collections.abc import Iterator, Mapping, Sequence

from rdfs.report.rows import Row, distinct, only, where
from rdfs.report.tables import Cell, Table, number

NAMES = ("clean", "confusion", "transfer", "features", "rdfs-equal", "rdfs-own")


def tables_of(tables: Mapping[str, list[Row]], task: str) -> list[Table]:
    """Several can have one name, as there is one for each detector."""
    own = {name: where(rows, task=task) for name, rows in tables.items()}
    return [
        _clean(task, own["clean"]),
        *_confusion(own["confusion"]),
        *([_transfer(task, own["attacks"], own["transfer"])] if own["transfer"] else []),
        *([_on_features(task, own["feature_attacks"])] if own["feature_attacks"] else []),
        *_rdfs(task, own["rdfs_clean"], own["rdfs_attacked"]),
    ]


def _clean(task: str, rows: Sequence[Row]) -> Table:
    header = ("detector", "test images", "balanced accuracy", "detection", "false alarms", "AUC")
    columns = ("detector", "images", "accuracy", "detection", "false_alarms")
    cells = [[*(row[column] for column in columns), number(row["auc"], ".4f")] for row in rows]
    return Table("clean", f"Accuracy with no attack, on {task}.", header, cells, names=2)


def _confusion(rows: Sequence[Row]) -> Iterator[Table]:
    for detector, images in distinct(rows, "detector", "images"):
        own = where(rows, detector=detector, images=images)
        cells = [
            [truth, *(str(row["count"]) for row in own if row["class"] == truth)]
            for truth in distinct(own, "class")
        ]
        header = ("true class", *distinct(own, "answer"))
        yield Table("confusion", f"The answers of {detector} on {images}.", header, cells)


def _transfer(task: str, attacks: Sequence[Row], transfer: Sequence[Row]) -> Table:
    survives = any(row["survival"]["count"] for row in attacks)
    header = ["attack", "margin", "source", "success", "PSNR, dB", *["survives"] * survives]
    cells = []
    for attack, margin in distinct(attacks, "attack", "margin"):
        for row in where(attacks, attack=attack, margin=margin):
            targets = where(transfer, attack=attack, margin=margin, source=row["source"])
            cells.append(
                [attack, f"{margin:g}", row["source"], row["success"], number(row["median_psnr"])]
                + [row["survival"]] * survives
                + [target["fooled"] for target in targets]
            )
    header += [f"→ {target}" for target in distinct(transfer, "target")]
    caption = f"Success on the source, median PSNR, and each target's fooled share, on {task}."
    return Table("transfer", caption, header, cells, names=3)


def _on_features(task: str, rows: Sequence[Row]) -> Table:
    header = ("attack", "margin", "source", "K", "success", "median SNR, dB")
    cells = []
    for row in rows:
        names = row["attack"], f"{row['margin']:g}", row["source"], str(row["k"] or "")
        cells.append([*names, row["success"], number(row["median_snr"])])
    caption = f"Attacks on feature vectors, which make no image, on {task}."
    return Table("features", caption, header, cells, names=3)


def _rdfs(task: str, clean: Sequence[Row], attacked: Sequence[Row]) -> Iterator[Table]:
    for threshold, detector in distinct(clean, "threshold", "detector"):
        heads = where(clean, threshold=threshold, detector=detector)[::-1]
        trials = where(attacked, threshold=threshold, detector=detector)
        words = {"accuracy": "balanced", "false_alarms": "false alarms", "detection": "detection"}
        cells: list[list[Cell]] = [
            [f"clean, {text}", *(head[key] for head in heads)] for key, text in words.items()
        ]
        for attack, margin in distinct(trials, "attack", "margin"):
            rows = [only(trials, attack=attack, margin=margin, k=head["k"]) for head in heads]
            gains = [r["gain"] | {"is_gain": True} if r["head"] == "rdfs" else None for r in rows]
            cells.append([f"{attack}, margin {margin:g}", *(row["accuracy"] for row in rows)])
            cells.append(["gain over K=N", *gains])
        at = "equal false alarms" if threshold == "equal" else "each head's own threshold"
        caption = f"Accuracy of {detector} under RDFS, on {task}, at {at}."
        yield Table(f"rdfs-{threshold}", caption, ["", *map(_head_name, heads)], cells)


def _head_name(head: Row) -> str:
    if not head["k"]:
        return "unprotected"
    return f"K=N={head['k']}" if head["head"] == "control" else f"K={head['k']}"
