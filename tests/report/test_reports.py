"""What a report says, and whether it is fit for a paper."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import STORED

import rdfs
from rdfs.report.findings import findings_of
from rdfs.report.study import tables_in

HOSTILE = r"[a]*50% of_$x & {y}#~^\input{/etc/passwd}<é→中>"


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """The stored study under a name that is hard to typeset, and the stored audit."""
    folder = tmp_path_factory.mktemp("report")
    text = (STORED / "study-1.json").read_text("utf-8")
    name = json.loads(text)["clean"][0]["detector"]
    (folder / "results.json").write_text(text.replace(json.dumps(name), json.dumps(HOSTILE)))
    with pytest.warns(UserWarning, match="missing from font"):
        rdfs.draw_report(folder / "results.json", out=folder / "study")
    rdfs.draw_report(STORED / "audit-1.json", out=folder / "audit")
    return folder


def test_the_page_opens_with_its_findings_and_folds_its_tables_away(drawn):
    page = (drawn / "study/report.html").read_text("utf-8")
    places = [page.index(mark) for mark in ("balanced accuracy is", "<nav", "<img", "<table")]
    assert places == sorted(places) and "<é" not in page
    assert "<table" not in re.sub("<details>.*?</details>", "", page, flags=re.S)


def test_figures_have_a_journals_widths_and_embedded_fonts(drawn):
    files = [*drawn.glob("study/figures/*.pdf"), *drawn.glob("audit/*.pdf")]
    assert len(files) >= 8
    for file in files:
        inches = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", file.read_bytes())[1]) / 72
        assert inches == pytest.approx(3.4 if "1col" in file.name else 7)
        assert b"/FontFile2" in file.read_bytes()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_latex_compiles_and_shows_the_name(drawn):
    tables = [*drawn.glob("study/latex/*.tex"), drawn / "audit/tables.tex"]
    start = r"\documentclass{article}\usepackage{booktabs}\usepackage[T1]{fontenc}\begin{document}"
    body = "\n".join(table.read_text("utf-8") for table in tables)
    (drawn / "paper.tex").write_text(f"{start}\n{body}\\end{{document}}", "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=drawn, check=True)
    assert (
        len(tables) >= 4
        and "passwd" not in (drawn / "paper.log").read_text("latin-1").split("Overfull")[0]
    )


def test_latex_gets_no_command_from_a_name(drawn):
    (table,) = drawn.glob("study/latex/*clean.tex")
    assert r"{[}a{]}{*}50\% of\_\$x \& \{y\}\#" in table.read_text("utf-8")
    assert r"\input" not in table.read_text("utf-8")


@pytest.mark.parametrize(
    ("gain", "words"),
    [
        ((0.3, 0.2, 0.4), "surest gain is 30 [20, 40] points"),
        ((0.3, -0.1, 0.7), "too small to rule a gain out"),
        ((0.0, -0.03, 0.03), "gains under 10 points"),
    ],
)
def test_a_gain_is_claimed_only_if_its_interval_shows_it(gain, words):
    tables = tables_in(json.loads((STORED / "study-1.json").read_bytes()))
    for row in tables["rdfs_attacked"]:
        row["gain"] |= dict(zip(("value", "low", "high"), gain, strict=True))
    for row in tables["attacks"]:
        row["median_psnr"] = 50
    assert words in findings_of(tables, tables["data"][0]["task"], 0.05)[-1]


def test_drawing_again_gives_the_studys_own_files(run, photos):
    Path("s.toml").write_text('detectors = "bsnet-median"\nattacks = "pgd"\nattacked_patches = 2')
    status, out, _ = run("study", "s.toml", "--images", photos, "--out", "first")
    assert status == 0 and "→ bsnet-median" in out
    about = json.loads(Path("first/results.json").read_bytes())["about"]
    assert about["settings"]["attacks"] == ["pgd"] and "numpy" in about["versions"]
    assert run("report", "first/results.json", "--out", "again")[0] == 0
    files = [*Path("again").rglob("[!.]*.*")]
    assert len(files) > 8
    for path in files:
        assert path.read_bytes() == ("first" / path.relative_to("again")).read_bytes()
    assert run("report", "first/results.json", "--out", "again")[0] == 2


@pytest.mark.parametrize(
    "text", ["", "[]", '{"format": 1}', '{"format": 9}', '{"format": 1, "curves": 3}']
)
def test_other_files_are_refused_with_the_cause(run, text):
    Path("results.json").write_text(text)
    status, _, errors = run("report", "results.json", "--out", "out")
    assert status == 1 and errors.count("\n") == 1
