"""Run the benchmarks. Tables go to stdout and progress to stderr."""

import argparse
import os
import platform
import signal
import sys
from importlib import import_module
from time import perf_counter

from benchmarks import peers
from benchmarks.peers import postgres
from benchmarks.probe import Probe, ProbeFailed
from benchmarks.report import Results, amount
from benchmarks.sections import SECTIONS
from benchmarks.sections.speed import SYSTEMS

MODULES = {name: import_module(f"benchmarks.sections.{name}") for name in SECTIONS}


def arguments() -> argparse.Namespace:
    names = [*SECTIONS, *(probe.name for module in MODULES.values() for probe in module.PROBES)]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(names)}")
    parser.add_argument("-s", "--systems", type=lambda text: text.split(","), default=SYSTEMS, help=",".join(SYSTEMS))
    parser.add_argument("-r", "--rounds", type=int, help="default: 3 for speed, 1 for the rest")
    parser.add_argument("--scale", type=float, default=1, help="shrinks the floods, backlogs and stored history")
    options = parser.parse_args()
    if unknown := {*options.names} - {*names} or {*options.systems} - {*SYSTEMS}:
        parser.error(f"unknown: {', '.join(sorted(unknown))} (see --help)")
    if (options.rounds is not None and options.rounds < 1) or options.scale <= 0:
        parser.error("--rounds and --scale must be above zero")
    return options


def plan(section: str, options: argparse.Namespace) -> list[tuple[Probe, str]]:
    """Systems take turns within a round, so that a noisy spell falls on all of them."""
    probes = MODULES[section].PROBES
    return [
        (probe, system)
        for turn in range(options.rounds or max(probe.rounds for probe in probes))
        for probe in probes
        if turn < (options.rounds or probe.rounds) and (not options.names or {section, probe.name} & {*options.names})
        for system in probe.systems
        if system in options.systems
    ]


def measure(runs: list[tuple[Probe, str]], scale: float, failures: list[str]) -> Results:
    results = Results()
    for probe, system in runs:
        name, start = f"{probe.name} on {system}", perf_counter()
        if name in failures:
            continue
        try:
            figures = probe.run(system, scale)
        except ProbeFailed as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failures.append(name)
        else:
            results.add(system, figures)
            values = ", ".join(amount(figure.value, figure.unit) for figure in figures)
            print(f"[{perf_counter() - start:5.1f} s] {name}: {values}", file=sys.stderr)
    return results


def main() -> int:
    options = arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a probe's servers are stopped
    plans = {section: runs for section in SECTIONS if (runs := plan(section, options))}
    systems = {system for runs in plans.values() for _, system in runs}
    if not systems:
        sys.exit("none of those measurements runs on those systems")
    if systems & peers.PEERS.keys():
        peers.install()
    if "dbos" in systems:
        postgres.programs()
    print(
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"load {os.getloadavg()[0]:.1f} at the start. Rounds: {options.rounds or 'default'}. Scale: {options.scale:g}."
    )
    failures: list[str] = []
    for section, runs in plans.items():
        results = measure(runs, options.scale, failures)
        table = getattr(MODULES[section], "table", Results.table)
        print(f"\n## {SECTIONS[section]}\n\n{table(results)}", flush=True)
    if failures:
        print(f"\n**Failed:** {'; '.join(failures)}.")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
