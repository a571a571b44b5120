"""Runs the named sections, or all. Each prints Markdown. The exit code is 1 if a target is missed.

PEER_PYTHON and IMMRAX_PYTHON name the Pythons of the peers; see `benchmarks.peers`.
"""

import argparse
import re
import sys
import time

from benchmarks import clock
from benchmarks.sections import ON_ONE_CORE, SECTIONS, measure, warm_up


def main() -> int:
    listing = "\n".join(f"  {name:10} {about}" for name, about in SECTIONS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", None, __doc__, f"sections:\n{listing}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("sections", nargs="*", metavar="SECTION", default=SECTIONS)
    parser.add_argument("--only", type=re.compile, default="", metavar="REGEX", help="the rows whose names match")
    parser.add_argument("--processor-time", action="store_true", help="on one core, for a busy machine with Linux")
    arguments, failed = parser.parse_args(), False
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"no section is named {', '.join(sorted(unknown))}; choose from {', '.join(SECTIONS)}")
    if arguments.processor_time:
        if others := set(arguments.sections) - ON_ONE_CORE:
            parser.error(f"--processor-time does not serve {', '.join(sorted(others))}; name other sections")
        clock.choose()
    warm_up()
    for name in arguments.sections:
        print(f"\n## {name}", flush=True)
        start, missed = time.perf_counter(), measure(name, arguments.only)
        print(f"\nThis took {time.perf_counter() - start:.0f} s. Missed targets:{'' if missed else ' none.'}")
        print("".join(f"\n- {line}" for line in missed), flush=True)
        failed |= bool(missed)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
