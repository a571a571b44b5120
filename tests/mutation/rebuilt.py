"""Mutants that no switch has killed, in code that numba compiles. Each is compiled afresh, in a copy of the project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

COPIED = ("verifier", "tests", "proofs", "models", "certificates", "docs")
MOST_SECONDS = 3600


def first_failure(folder, tests):
    command = [sys.executable, "-B", "-m", "pytest", "-x", "-q", "--tb=no", "-rf", "--keep-duplicates", *tests]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=MOST_SECONDS)
    return (found := re.search(r"^FAILED ([^\s\[]+)", done.stdout, re.MULTILINE)) and found[1]


def hunt_rebuilt(mutants, tests, record):
    """Gives the tests that fail with no mutant. The test that killed a mutant last, or its neighbour, goes first."""
    if not (alive := [mutant for mutant in mutants if not record.is_killed(mutant)]):
        return []
    with TemporaryDirectory() as folder:
        for name in COPIED:
            shutil.copytree(name, Path(folder, name))
        shutil.copy("pyproject.toml", folder)
        if failing := first_failure(folder, tests):
            return [failing]
        last = ""
        for mutant in alive:
            file, _, name = (first := record.killer(mutant) or last).partition("::")
            known = Path(file).is_file() and f"def {name}(" in Path(file).read_text()
            Path(folder, mutant.path).write_text(mutant.source())
            if test := first_failure(folder, [first] * known + tests):
                record.note(mutant, last := test, True)
                record.save(())
            shutil.copy(mutant.path, Path(folder, mutant.path))
    return []
