"""Prints the figures behind docs/performance.md."""

import argparse
from importlib import import_module

PARTS = (
    "transport",
    "footprint",
    "decoding",
    "parsed",
    "reporting",
    "diagnosis",
    "timeline",
    "control",
    "latency",
    "watching",
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument(
    "--huawei-parser", metavar="PATH", help="msprof.py of Huawei's parser, with its C++ engine"
)
parser.add_argument("--keep", metavar="DIR", help="keep the stores of `reporting` here, and use them again")
parser.add_argument("--minutes", type=int, default=10, help="how long the live capture runs")

if __name__ == "__main__":
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(unknown)}")
    print("| Work | This product | Peer | Ratio | Target | |\n| --- | --- | --- | --- | --- | --- |")
    for part in options.parts or PARTS:
        import_module(f"benchmarks.{part}").run(options)
