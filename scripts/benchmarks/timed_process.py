"""Runs the rdfs command as a user would, and measures the whole process. Linux only."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Timed:
    """`notices` holds the second at which each line reached standard error."""

    seconds: float
    gigabytes: float
    notices: dict[str, float]


def timed_rdfs(*arguments: object) -> Timed:
    command, start = [sys.executable, "-m", "rdfs", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    notices = {line: time.perf_counter() - start for line in process.stderr or ()}
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed:\n{''.join(notices)}")
    return Timed(time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9, notices)
