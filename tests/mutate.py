"""`make mutate`: mutmut changes the algorithms one line at a time, and we count the changes that are noticed.

The section `tool.mutmut` of `pyproject.toml` says which modules are changed, and which tests judge them.
"""

import random
import shutil
import subprocess
import sys
from collections import Counter, defaultdict
from fnmatch import fnmatch
from pathlib import Path

import click

MUTMUT = Path(sys.executable).with_name("mutmut")
WORK_FOLDER = Path("mutants")
# mutmut can list its mutants only after a run, so a run of this one comes first.
ANY_MUTANT = "msprof_agent.protocol.verdict.x_judge__mutmut_1"
# A mutant that makes a test run for ever was noticed. Any other fate, such as "no tests", counts as alive.
DEAD = ("killed", "timeout")


def mutmut(*arguments):
    done = subprocess.run([MUTMUT, *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout[-4000:] + done.stderr)
    return done.stdout


def read_fates():
    """Return what became of each mutant, by its name."""
    return dict(line.strip().split(": ") for line in mutmut("results", "--all", "true").splitlines())


def share_line(title, fates):
    dead = sum(fate in DEAD for fate in fates)
    return f"{title}: {dead} of {len(fates)} died ({dead / len(fates):.1%})"


def print_counts(fates):
    by_package = defaultdict(list)
    for name, fate in sorted(fates.items()):
        by_package[name.split(".")[1]].append(fate)
    for package, own in by_package.items():
        print(share_line(package, own))
    print(", ".join(f"{count} {fate}" for fate, count in Counter(fates.values()).most_common()))
    print(share_line("all", fates.values()))


@click.command()
@click.argument("module", default="")
@click.option("--sample", type=click.IntRange(min=1), help="Try only so many mutants, drawn at random.")
@click.option("--seed", default=0, help="Another seed draws another sample.")
@click.option("--survivors", is_flag=True, help="Name the mutants that stay alive, for `mutmut show`.")
def main(module, sample, seed, survivors):
    """Try the mutants of a MODULE or a package, such as watch.hangs, or else all."""
    # mutmut copies the tests anew, but would keep those that have been deleted since its last run.
    shutil.rmtree(WORK_FOLDER / "tests", ignore_errors=True)
    mutmut("run", ANY_MUTANT)
    pattern = f"msprof_agent.{module}*"
    names = sorted(name for name in read_fates() if fnmatch(name, pattern))
    if not names:
        raise click.BadParameter(f"{module} has no mutants. See `only_mutate` in pyproject.toml.")
    if sample and sample < len(names):
        print(f"Trying {sample} of {len(names)} mutants.", flush=True)
        names = random.Random(seed).sample(names, sample)
        mutmut("run", *names)
    else:
        print(f"Trying {len(names)} mutants.", flush=True)
        mutmut("run", pattern)
    all_fates = read_fates()
    fates = {name: all_fates[name] for name in names}
    if survivors:
        print(*sorted(name for name, fate in fates.items() if fate not in DEAD), sep="\n")
    print_counts(fates)


if __name__ == "__main__":
    main()
