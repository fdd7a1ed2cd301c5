"""Runs clang-tidy on the sources of a finished build, skipping those that have passed before.

A pass is remembered by a hash of all that decides it: the tool, its settings, the compiler's options and the text of
every file included. No checkout's path is in the hash, so a fresh clone finds the passes of the others.
"""

import argparse
import functools
import hashlib
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "treadle-lint"
# From version 21 it skips system headers, which makes it ten times as fast.
TOOL = shutil.which("clang-tidy-22") or "clang-tidy-19"
TIDY = [TOOL, "--quiet", "--extra-arg=-Wno-unknown-warning-option"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def included_files(build: Path) -> dict[Path, list[Path]]:
    """What each object file was compiled from, as Ninja recorded it."""
    files = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        heading, *lines = record.splitlines()
        files[build / heading.partition(": ")[0]] = [build / line.strip() for line in lines]
    return files


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def check(build: Path, source: Path, record: Path) -> bool:
    result = subprocess.run([*TIDY, "-p", build, source], capture_output=True, text=True)
    if result.returncode == 0:
        record.touch()
    else:
        print(result.stdout or result.stderr, end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument(
        "paths", type=Path, nargs="*", default=[ROOT / "src", ROOT / "python", ROOT / "tests"], help="what to check"
    )
    options = parser.parse_args()
    build = options.build.resolve()

    settings = [*TIDY, output_of(TIDY[0], "--version").splitlines()[0], digest(ROOT / ".clang-tidy")]
    included = included_files(build)
    records = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        if any(source.is_relative_to(path.resolve()) for path in options.paths):
            flags = [word for word in entry["command"].split() if "/" not in word]
            inputs = [*settings, *flags, *sorted(map(digest, included[build / entry["output"]]))]
            records[source] = PASSES / hashlib.sha256("\n".join(inputs).encode()).hexdigest()

    unchecked = [source for source, record in records.items() if not record.exists()]
    print(f"clang-tidy: checking {len(unchecked)} of {len(records)} files; the others have passed before", flush=True)
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        passed = list(pool.map(lambda source: check(build, source, records[source]), unchecked))
    return 0 if records and all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
