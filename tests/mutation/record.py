"""What earlier runs found, so that a run goes on where the last one stopped."""

import json
from functools import cache
from hashlib import sha256
from pathlib import Path


@cache
def text_of(path):
    return sha256(Path(path).read_bytes()).hexdigest() if Path(path).is_file() else ""


def stamp(name, text):
    return sha256(f"{name} {text}".encode()).hexdigest()[:12]


def key(mutant):
    return f"{mutant.path} {mutant.name}"


def of_test(test):
    return stamp(test, text_of(test.partition("::")[0]))


@cache
def of_mutant(mutant):
    return stamp(key(mutant), mutant.context)


class Record:
    """A result stands until its mutant's function or its test's file changes. Then it only says what to try first."""

    def __init__(self, file, again):
        self.file, saved = file, json.loads(file.read_text()) if file.exists() else {}
        self.killers, self.seconds = saved.get("killers", {}), saved.get("seconds", {})
        self.kills = set() if again else set(saved.get("kills", ()))
        self.passes = {} if again else {test: set(it) for test, it in saved.get("passes", {}).items()}

    def killer(self, mutant):
        return self.killers.get(key(mutant), "")

    def is_killed(self, mutant):
        return of_mutant(mutant) + of_test(self.killer(mutant)) in self.kills

    def untried(self, test, mutants):
        passed = self.passes.get(of_test(test), ())
        return [mutant for mutant in mutants if of_mutant(mutant) not in passed]

    def note(self, mutant, test, killed):
        if killed:
            self.killers[key(mutant)] = test
            self.kills.add(of_mutant(mutant) + of_test(test))
        else:
            self.passes.setdefault(of_test(test), set()).add(of_mutant(mutant))

    def save(self, settled):
        """`settled` has mutants for which it no longer matters which tests pass."""
        known, dead = set(map(of_test, self.seconds)), set(map(of_mutant, settled))
        passes = {test: sorted(it - dead) for test, it in self.passes.items() if test in known}
        whole = {"killers": self.killers, "seconds": self.seconds, "kills": sorted(self.kills), "passes": passes}
        self.file.parent.mkdir(exist_ok=True)
        self.file.with_suffix(".new").write_text(json.dumps(whole))
        self.file.with_suffix(".new").replace(self.file)
