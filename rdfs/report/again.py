"""Draws a report from stored results."""

from functools import partial
from pathlib import Path

import jinja2

from rdfs.core.disk.files import PathLike, read_text
from rdfs.core.disk.outputs import OutputFolder, exclusive_folder
from rdfs.core.errors import InputError, RdfsError, first_line
from rdfs.report import audit, study
from rdfs.report.rows import distinct
from rdfs.report.writer import parse_results

_MAX_MEGABYTES = 256


def draw_report(results: PathLike, *, out: PathLike, force: bool = False) -> Path:
    """Draw the page, figures and tables of a study or an audit again, without computing anything.

    Args:
        results: its `results.json`, or the folder that holds that.
        out: the folder to write to.
        force: replace files that exist.

    Returns:
        The page's path.
    """
    path, out = Path(results), Path(out)
    path = path / "results.json" if path.is_dir() else path
    text, examples = read_text(path, _MAX_MEGABYTES), path.with_name(study.EXAMPLES)
    try:
        stored = parse_results(text)
        if stored["format"] > study.RESULTS_FORMAT:
            raise InputError(f"{path} is of the newer format {stored['format']}; upgrade rdfs")
        if "curves" in stored:
            names, draw = [*audit.DRAWN_FILES], partial(audit.draw_audit, stored)
        else:
            pictured = (
                parse_results(read_text(examples, _MAX_MEGABYTES)) if examples.exists() else []
            )
            names = study.drawn_files(distinct(stored["data"], "task"))
            draw = partial(study.draw_study, stored, pictured)  # type: ignore[arg-type, assignment]
        # In its own folder, a study keeps the right to replace these files.
        is_home = "curves" not in stored and out.resolve() == path.resolve().parent
        with exclusive_folder(out):
            folder = OutputFolder(out, study.RUN if is_home else "report", force=force)
            folder.check(names, [path, examples])
            draw(folder)
            folder.close(keep_ownership=is_home)
    except RdfsError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        ArithmeticError,
        RecursionError,
        jinja2.UndefinedError,
    ) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
        raise InputError(f"{path} is not the results of a study or an audit: {cause}") from error
    return out / "report.html"
