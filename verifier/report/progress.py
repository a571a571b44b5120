"""What standard error shows while the work goes on."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_ERASE = "\r\x1b[K"


def printable(text: str) -> str:
    """The text on one line, with anything that a terminal would act on spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def notice(text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    print(_ERASE * sys.stderr.isatty() + lines, file=sys.stderr, flush=True)


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """A function that shows the latest line of progress.

    On a terminal one line is rewritten, and nothing of it stays. A log gets a new line now and then, ever more seldom.
    """
    live, start, last = sys.stderr.isatty(), time.monotonic(), -float("inf")

    def show(line: str) -> None:
        nonlocal last
        now = time.monotonic()
        if now - last >= (0.1 if live else min(max((now - start) / 5, 2.0), 60.0)):
            last, line = now, printable(f"[{now - start:5.1f} s] {line}")
            sys.stderr.write(_ERASE + line[: shutil.get_terminal_size().columns - 1] if live else line + "\n")
            sys.stderr.flush()

    try:
        yield show
    finally:
        sys.stderr.write(_ERASE * live)
