"""Time gdpar and its peers side by side, and print Markdown tables. See README.md here."""

import argparse
import os
import platform
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from speed_runner import BAMBI, Runner
from speed_sections import SECTIONS
from speed_workloads import WORKLOADS

PEERS = (*BAMBI, "cmdstan")


def _add_list(parser: argparse.ArgumentParser, flag: str, names: Iterable[str], text: str) -> None:
    def read(value: str) -> list[str]:
        chosen = [name.strip() for name in value.split(",") if name.strip()]
        if unknown := [name for name in chosen if name not in names]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(names)}")
        return chosen

    parser.add_argument(flag, type=read, metavar="A,B", help=f"{text}: {', '.join(names)}")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="for the data and the samplers")
    parser.add_argument("--scale", type=float, default=1, help="factor on rows and groups")
    parser.add_argument("--cap", type=float, default=120, help="CPU seconds for a peer's fit")
    parser.add_argument("--quick", action="store_true", help="tiny runs, to test the script")
    parser.add_argument("--peer-python", metavar="PATH", help="a Python with bambi's samplers")
    parser.add_argument("--output", type=Path, metavar="FILE", help="JSON lines; resumes from it")
    _add_list(parser, "--only", WORKLOADS, "sample just these workloads")
    _add_list(parser, "--sections", SECTIONS, "all by default, or sampling with --only")
    _add_list(parser, "--peers", PEERS, "all by default")
    _add_list(parser, "--redo", ("gdpar", "statsmodels", *PEERS), "measure again, though in FILE")
    options = parser.parse_args()
    if options.scale <= 0 or options.cap <= 0 or options.seed < 0:
        parser.error("--scale and --cap must be positive, and --seed must not be negative")
    if options.peer_python and not Path(options.peer_python).is_file():
        parser.error(f"--peer-python: there is no file {options.peer_python}")
    if options.output and not options.output.parent.is_dir():
        parser.error(f"--output: there is no folder {options.output.parent}")
    options.peers = PEERS if options.peers is None else options.peers
    if not options.peer_python and set(options.peers) & set(BAMBI) and not find_spec("uv"):
        parser.error("making bambi's environment needs uv: `pip install uv`, or give --peer-python")
    options.sections = options.sections or (["sampling"] if options.only else list(SECTIONS))
    options.draws, options.repeats = (100, 1) if options.quick else (1000, 3)
    options.scale *= 0.05 if options.quick else 1
    return options


def main() -> None:
    options = read_options()
    cores = os.sched_getaffinity(0)
    # Workers inherit this: it is the only limit on threads that XLA obeys in full.
    os.sched_setaffinity(0, {max(cores)})
    line = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0]
    processor = line.partition(": ")[2] or platform.machine()
    print(
        f"`python benchmarks/speed.py {' '.join(sys.argv[1:])}` on one core of"
        f" {processor}, Python {platform.python_version()}.\n"
    )
    runner = Runner(options.output, options.peer_python, options.redo or [])
    for section in options.sections:
        for text in SECTIONS[section](options, runner):
            print(text, flush=True)
    if runner.failures:
        failed = ", ".join(f"{job.task} {job.model} {job.tool}" for job in runner.failures)
        sys.exit(f"These measurements failed, and the tables lack them: {failed}.")


if __name__ == "__main__":
    main()
