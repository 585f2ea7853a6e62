"""The command line. It parses, calls and prints; torch is imported only inside a command."""

import ctypes
import gc
import logging
import os
import platform
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import typer

from rdfs.cli import attack, defend, detect, study, theory, train
from rdfs.core.errors import RdfsError, UsageError, first_line, is_out_of_memory

_ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000

app = typer.Typer(
    help="Train, protect and attack image-manipulation detectors, and measure what transfers.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _command in (
    study.demo,
    study.study,
    study.report,
    detect.inspect,
    detect.detect,
    train.train,
    train.keygen,
    train.protect,
    defend.defend,
    defend.audit,
    attack.attack,
    detect.evaluate,
    attack.transfer,
    theory.theory,
):
    app.command()(_command)
app.command("list")(detect.list_names)

# Typer exports only this subclass of its parser's usage error.
_ParserError: type[Exception] = typer.BadParameter.__mro__[1]


class _AboveProgressBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command. Returns 0 when done, 1 when some input failed, and 2 for wrong usage."""
    log, handler = logging.getLogger("rdfs"), _AboveProgressBars()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        return app(arguments, prog_name="rdfs", standalone_mode=False) or 0
    except _ParserError as error:
        return _fail(f"{error.format_message()} See --help.", 2)  # type: ignore[attr-defined]
    except RdfsError as error:
        return _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        return _fail(first_line(error), 1)
    except (typer.Abort, KeyboardInterrupt):
        return 130
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return _fail("out of memory; use smaller images, or fewer patches or cached_patches", 1)
    finally:
        log.removeHandler(handler)


def launch() -> NoReturn:
    """The program's entry point."""
    # Torch's imports make a million objects. Searching them for garbage, again and again and once
    # more at exit, would take most of a second.
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    # Pillow warns of odd metadata, and of sizes that get an error of ours.
    warnings.filterwarnings("ignore", module="PIL")
    keep_freed_memory()
    # Larger tensors come fresh from the system each time. In huge pages they cost far fewer faults.
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    status = main()
    # Triton would report each of its frozen objects as a leak.
    if "triton" not in sys.modules:
        gc.freeze()
    sys.exit(status)


def _fail(message: str, status: int) -> int:
    print(f"rdfs: error: {message}", file=sys.stderr)
    return status


def keep_freed_memory() -> None:
    """Stop glibc from returning each batch's activations to the system, only to ask again.

    The page faults cost a fifth of a training step on a CPU. At most 256 MB is held back.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 * 2**20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 * 2**20)
