"""Each long scenario has two sizes. `FULL_SIZE=1 pytest tests/faults -s` runs the large ones and shows figures."""

import os

FULL_SIZE = bool(os.environ.get("FULL_SIZE"))


def size(*, short, full):
    return full if FULL_SIZE else short


def report(scenario, **figures):
    shown = {name: round(value, 2) if isinstance(value, float) else value for name, value in figures.items()}
    print(f"\n{scenario}: " + ", ".join(f"{name}={value}" for name, value in shown.items()))
