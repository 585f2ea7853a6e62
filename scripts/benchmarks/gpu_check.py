"""Checks rdfs on this machine's device, and times it beside plain loops and the installed peers.

    python scripts/benchmarks/gpu_check.py PHOTOS [--device cuda:1] [--quick] [--steps tests audit]

It writes results.json and tables.md into --out. Each step runs in a process of its own and under a
time limit, so one that fails or hangs stops no other, and the rows that it finished are kept.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from gpu_check_steps import ROW_MARK, STEPS

import rdfs
from rdfs.core.compute.devices import describe_run
from rdfs.core.disk.files import encode_text, to_json
from rdfs.core.disk.outputs import reserved
from rdfs.imaging.finding import find_images

FILES = ("results.json", "tables.md")
# The steps' time limits add up to eight minutes on a GPU of the H100's class.
SLOWER_DEVICE = 20


def run_step(name: str, options: argparse.Namespace, device: str, slack: float) -> dict[str, Any]:
    command = [sys.executable, str(Path(__file__).with_name("gpu_check_steps.py")), name]
    command += [options.photos, device, "quick" if options.quick else "full"]
    start, limit, error = time.perf_counter(), STEPS[name].seconds * slack, None
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            printed, notices = process.communicate(timeout=limit)
        except (subprocess.TimeoutExpired, KeyboardInterrupt) as stop:
            os.killpg(process.pid, signal.SIGKILL)  # With the processes that it started.
            if isinstance(stop, KeyboardInterrupt):
                raise
            printed, notices = process.communicate()
            error = f"stopped at its limit of {limit:.0f} s"
    lines = (line for line in printed.splitlines() if line.startswith(ROW_MARK))
    rows = [json.loads(line.removeprefix(ROW_MARK)) for line in lines]
    if process.returncode and not error:
        error = (notices.strip().splitlines() or [f"status {process.returncode}"])[-1]
    passed = not error and all(row.get("passed", True) for row in rows)
    seconds = round(time.perf_counter() - start, 1)
    return {
        "passed": passed,
        "error": error,
        "seconds": seconds,
        "rows": rows,
        "log": notices[-8000:],
    }


def markdown(results: dict[str, Any]) -> str:
    about = results["about"]
    lines = [f"{about['device']}, torch {about['torch']}, on {about['photos']} photos."]
    lines[0] += " The sizes were cut by `--quick`." * about["quick"]
    for name, step in results["steps"].items():
        lines += ["", f"### {STEPS[name].title}", ""]
        if columns := list(dict.fromkeys(column for row in step["rows"] for column in row)):
            table = [columns, ["---"] * len(columns)]
            table += [[_cell(row.get(column)) for column in columns] for row in step["rows"]]
            lines += [f"| {' | '.join(cells)} |" for cells in table]
        if step["error"]:
            lines += ["", f"**Failed:** {step['error']}"]
    return "\n".join(lines) + "\n"


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "**no**"
    return "" if value is None else str(value).replace("|", "\\|")


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("photos", help="a folder of at least 20 photos")
    parser.add_argument("--out", type=Path, default=Path("out/gpu-check"))
    parser.add_argument("--device")
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=[*STEPS])
    parser.add_argument("--quick", action="store_true", help="small sizes; the default on a CPU")
    parser.add_argument("--slack", type=float, help="multiplies the time limits")
    parser.add_argument("--force", action="store_true", help="replace earlier results")
    options = parser.parse_args()

    device = rdfs.pick_device(options.device)
    options.quick |= device.type == "cpu"
    slack = options.slack or (SLOWER_DEVICE if options.quick or device.type != "cuda" else 1)
    about = describe_run(device) | {
        "photos": len(find_images(options.photos)),
        "quick": options.quick,
    }
    results: dict[str, Any] = {"about": about, "steps": {}}
    with reserved(options.out, FILES, "gpu-check", force=options.force) as folder:
        for name in options.steps:
            step = results["steps"][name] = run_step(name, options, str(device), slack)
            outcome = "passed" if step["passed"] else f"FAILED: {step['error'] or 'see its rows'}"
            print(f"{name}: {outcome} ({step['seconds']} s)", file=sys.stderr, flush=True)
            folder.write("results.json", encode_text(to_json(results, indent=1)))
            folder.write("tables.md", encode_text(markdown(results)))
    print(markdown(results))
    return int(not all(step["passed"] for step in results["steps"].values()))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except rdfs.RdfsError as error:
        sys.exit(f"gpu_check: error: {error}")
