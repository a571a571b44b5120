"""A pytest plugin that runs each test once, and again for each mutant that would have changed a value in it."""

import os
import signal
import sys
import time
from collections import Counter

import pytest

SAVE_SECONDS = 20


class Hunt:
    """A mutant is set aside once the tests that it passed have taken `patience` seconds."""

    def __init__(self, switches, record, patience):
        self.switches, self.record, self.patience = switches, record, patience
        self.numbers = {mutant: number for number, mutant in enumerate(switches.mutants)}
        self.alive = [mutant for mutant in switches.mutants if not record.is_killed(mutant)]
        self.spent, self.outcomes, self.failing, self.saved = Counter(), [], [], time.monotonic()

    def pytest_runtest_logreport(self, report):
        self.outcomes.append(report.outcome)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session):
        """First each mutant meets the test that killed it last, and then all tests, from the quickest."""
        if session.testsfailed:
            raise session.Interrupted("the tests cannot be collected")
        try:
            for item in session.items:
                self.attempt(item, [mutant for mutant in self.alive if self.record.killer(mutant) == item.nodeid])
            for item in session.items if self.alive and self.patience else ():
                if item.nodeid not in self.record.seconds:
                    self.timed(item)
            for item in sorted(session.items, key=lambda item: self.record.seconds.get(item.nodeid, 0.0)):
                self.attempt(item, [mutant for mutant in self.alive if self.spent[mutant] < self.patience])
        finally:
            self.save()
        return True

    def attempt(self, item, mutants):
        switches, test = self.switches, item.nodeid
        if not (mutants := self.record.untried(test, mutants)):
            return
        switches.watched, switches.differing = {self.numbers[it] for it in mutants}, set()
        outcomes, seconds = self.timed(item)
        switches.watched, repeats = set(), None
        if "failed" in outcomes:
            self.failing.append(test)
            return
        for mutant in mutants:
            start, failed = sum(os.times()[2:4]), False
            if self.numbers[mutant] in switches.differing:
                failed = self.fails(item, self.numbers[mutant], seconds)
            if failed:  # it must be the mutant's doing, and not that of running a test twice
                repeats = self.fails(item, None, seconds) is False if repeats is None else repeats
            if killed := bool(failed and repeats):
                self.alive.remove(mutant)
            self.spent[mutant] += sum(os.times()[2:4]) - start
            if failed is not None:
                self.record.note(mutant, test, killed)
        if switches.differing:
            print(f"{len(self.alive)} alive, after {len(switches.differing)} met {test}", file=sys.stderr)
        if time.monotonic() > self.saved + SAVE_SECONDS:
            self.save()

    def timed(self, item):
        start, outcomes = time.process_time(), self.run(item)
        seconds = time.process_time() - start
        self.record.seconds[item.nodeid] = min(seconds, self.record.seconds.get(item.nodeid, seconds))
        return outcomes, seconds

    def run(self, item):
        self.outcomes = []
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        return self.outcomes

    def fails(self, item, number, seconds):
        """In a fork, with that mutant on. None if it crashes or takes far too long, which is no kill."""
        if not (child := os.fork()):
            code = 2
            try:
                signal.setitimer(signal.ITIMER_PROF, 5 + 5 * seconds)
                signal.alarm(15 + round(50 * seconds))  # for one that blocks, as on a pipe
                self.switches.on = number
                code = int("failed" in self.run(item))
            finally:
                os._exit(code)
        return {0: False, 1: True}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    def save(self):
        self.record.save(set(self.switches.mutants) - set(self.alive))
        self.saved = time.monotonic()
