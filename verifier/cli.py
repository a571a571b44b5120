"""The command. Each subcommand imports what it needs, so that `--help` answers at once."""

import gc
import io
import os
import sys
from contextlib import suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from verifier.exits import fail, finish, guarded, prepare_streams, print_whole, record, reserved_junit, spoil, unwritten
from verifier.problem.errors import BadInput
from verifier.runtime.progress import notice, progress_line
from verifier.version import __version__

if TYPE_CHECKING:
    from verifier.report.result import Result

app = typer.Typer(
    help="Checked proofs of what a neural-network controller does in closed loop.",
    epilog="Exit codes: 0 proved or validated, 3 refuted, 4 unproved, 5 conditional, 2 bad input, "
    "1 a fault of this program.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ProblemFile = Annotated[Path, typer.Argument(metavar="PROBLEM", help="The problem file (TOML).")]
Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A bundle that `verifier audit` wrote.")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON, and nothing else.")]
Junit = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the result as JUnit XML.")]
Force = Annotated[bool, typer.Option("--force", help="Replace files that would be refused, but never an input.")]
Workers = Annotated[int | None, typer.Option(metavar="N", min=1, help="Threads to use. Default: one for each core.")]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Send large jobs to this Dask scheduler: tcp://HOST:PORT.")
]


class _WithJunit(TyperCommand):
    """A command line that is refused leaves no earlier JUnit result standing either."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words = [word for arg in args for word in (arg.split("=", 1) if arg.startswith("--junit=") else [arg])]
        try:
            return super().parse_args(ctx, args)
        except typer.Exit:
            raise
        except Exception as error:
            from verifier.report.junit import junit_output

            for path in [after for word, after in pairwise(words) if word == "--junit" and after[:1] != "-"]:
                with suppress(BadInput):
                    spoil(junit_output(Path(path)), f"error: {error}")
            raise


def _positive(seconds: float) -> float:
    if not seconds > 0:
        raise typer.BadParameter("give a positive number of seconds.")
    return seconds


TimeLimit = Annotated[
    float, typer.Option(metavar="SECONDS", callback=_positive, help="For all the work on each guarantee.")
]


def _show_version(asked: bool) -> None:
    if asked:
        finish(f"verifier {__version__}\n", 0)


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Options that come before a subcommand."""


@app.command(cls=_WithJunit)
def audit(
    problem: ProblemFile,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the bundle goes. Default: ./<problem's name>.audit")
    ] = None,
    json: Json = False,
    time_limit: TimeLimit = 600.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    junit: Junit = None,
    force: Force = False,
) -> None:
    """Search for proofs, check them, and write a bundle with a report."""
    tests = reserved_junit(junit, problem, force)
    with guarded(tests=tests), progress_line() as progress:
        from verifier.audit import audit_problem
        from verifier.review import destination, save_to
        from verifier.runtime.cluster import connected
        from verifier.runtime.journal import beside, journal_at
        from verifier.untrained import with_untried
        from verifier.validation.problems import read_design, read_problem

        search = partial(audit_problem, time_limit=time_limit, workers=workers, progress=progress, notice=notice)
        if untrained := read_design(problem):
            notice("The network is not trained yet, so only the MPC's design is audited, and no bundle is written.")
            with connected(scheduler) as client:
                result, report = with_untried(search(untrained[0], executor=client), untrained[1]), None
        else:
            parsed = read_problem(problem)
            place = destination(parsed, out or f"{problem.stem}.audit", force)
            place.reserve(parsed.files)
            with connected(scheduler) as client, journal_at(beside(place.folder), notice):
                result = search(parsed, executor=client)
                report = save_to(result, place)
        record(tests, result)
        text = _shown(result, json, report)
    finish(text, result.exit_code, tests)


@app.command(cls=_WithJunit)
def check(
    folder: Folder,
    json: Json = False,
    problem: Annotated[
        Path | None, typer.Option("--problem", metavar="PROBLEM", help="Also check that it is about this file.")
    ] = None,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Test each probability on your own samples, drawn with this number.")
    ] = None,
    time_limit: TimeLimit = 3600.0,
    workers: Workers = None,
    scheduler: Scheduler = None,
    junit: Junit = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the report again, from what this check derives.")
    ] = None,
    force: Force = False,
) -> None:
    """Check a saved bundle again, with no solver."""
    tests = reserved_junit(junit, problem, force)
    with guarded(tests=tests), progress_line() as progress:
        from verifier.review import check_bundle, edited_views, own_report, report_output
        from verifier.runtime.cluster import connected
        from verifier.validation.problems import read_problem

        parsed = read_problem(problem) if problem else None
        page = report_output(report, folder, problem, force) if report else None
        if page:
            page.reserve()
        with connected(scheduler) as client:
            result = check_bundle(
                folder,
                problem=parsed,
                seed=seed,
                time_limit=time_limit,
                workers=workers,
                executor=client,
                progress=progress,
                notice=notice,
            )
        if problem:
            notice(f"The bundle is about {problem}.")
        if page:
            from verifier.report.page import LEFT_OUT, can_draw

            page.write(own_report(result))
            if not can_draw():
                notice(LEFT_OUT)
        if not (edited := edited_views(result, folder)):
            record(tests, result)
        text = _shown(result, json, report, model=True)
    if edited:
        print_whole(text, tests)
        lines = [f"error: {path} no longer matches the checked result; do not rely on it." for path in edited]
        advice = f"Read {report} instead." if report else "For a report of what was checked, add --report FILE."
        fail("\n".join([*lines, advice]), 2, tests)
    finish(text, result.exit_code, tests)


@app.command()
def contains(
    folder: Folder,
    states: Annotated[Path, typer.Argument(metavar="STATES.csv", help="Starts, under a header of the states' names.")],
    guarantee: Annotated[str | None, typer.Option(metavar="NAME", help="Whose region, if there are several.")] = None,
    workers: Workers = None,
) -> None:
    """Say for each start whether it is in the proved region."""
    with guarded(), progress_line() as progress:
        from verifier.problem.model import names
        from verifier.review import check_bundle
        from verifier.validation.tables import read_table

        result = check_bundle(folder, workers=workers, progress=progress, notice=notice)
        name = result.region_owner(guarantee)
        rows = read_table(states, names(result.problem.loop.states))
        finding = result.outcomes[name].finding
        if result.problem.guarantees[name].probability:
            notice(f"Guarantee {name!r} is about a share of the starts, which says nothing of any one of them.")
        if not finding.regions:
            notice(f"warning: guarantee {name!r} is {finding.verdict} and has no proved region; every answer is false.")
        elif finding.verdict != "proved" or len(result.outcomes) > 1:
            notice(f"Using the proved region of guarantee {name!r}, whose verdict is {finding.verdict}.")
        text = "".join("true\n" if inside else "false\n" for inside in result.contains(rows, name))
    finish(text, 0)


@app.command()
def simulate(
    problem: ProblemFile,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save as a table (.csv), a picture (.svg) or a page (.html).")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print every instant as CSV, and nothing else.")] = False,
    guarantee: Annotated[str | None, typer.Option(metavar="NAME", help="Whose starts and conditions to use.")] = None,
    start: Annotated[
        list[str] | None, typer.Option(metavar="x=1,y=0", help="A start, with any unknown parameters. Repeatable.")
    ] = None,
    states: Annotated[
        Path | None, typer.Option(metavar="STATES.csv", help="Starts, in columns named as for --start.")
    ] = None,
    count: Annotated[int | None, typer.Option(metavar="N", help="Starts to draw: 5, or 100 with an MPC.")] = None,
    time: Annotated[
        float | None, typer.Option(metavar="T", help="How long. Default: the horizon, or until the loop settles.")
    ] = None,
    disturbances: Annotated[str, typer.Option(metavar="KIND", help="extreme, random or zero.")] = "extreme",
    seed: Annotated[int, typer.Option(metavar="N", help="For starts, disturbances and unknown parameters.")] = 0,
    force: Force = False,
) -> None:
    """Show trajectories, as a table or a picture. They prove nothing."""
    with guarded():
        import verifier.simulating as simulation
        from verifier.report.listings import as_csv
        from verifier.validation.problems import read_problem

        parsed = read_problem(problem)
        if count is not None and (start or states):
            raise BadInput("--count draws starts, while --start and --states give them; use one or the other")
        file = simulation.output(out, parsed, [states] if states else [], force) if out else None
        if file:
            file.reserve()
        starts = [simulation.typed_start(parsed.loop, text) for text in start or ()]
        starts += simulation.listed_starts(parsed.loop, states).tolist() if states else []
        if states and not starts:
            raise BadInput(f"{states}: there is no start below the header; add one")
        choices: dict[str, Any] = {"guarantee": guarantee, "time": time, "disturbances": disturbances, "seed": seed}
        run = simulation.simulate(parsed, starts or None, count=count, **choices)
        if file:
            run.save_to(file)
            notice(f"Saved {out}.")
        text = as_csv(run.trajectories) if csv else "" if out and not run.comparison else str(run)
    if csv and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as tables are read
    finish(text, 0)


@app.command()
def train(problem: ProblemFile, workers: Workers = None, scheduler: Scheduler = None, force: Force = False) -> None:
    """Make the network that the problem's [training] table describes."""
    hint = " An MPC's labels are kept: run the same command again to resume."
    with guarded(hint), progress_line() as progress:
        from verifier.runtime.cluster import connected
        from verifier.training.train import train_problem

        with connected(scheduler) as client:
            text = train_problem(problem, progress, workers=workers, executor=client, notice=notice, force=force)
    finish(text, text.exit_code)


@app.command()
def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The earlier bundle.")],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The later bundle.")],
    json: Json = False,
    workers: Workers = None,
) -> None:
    """Check two bundles, and say what was gained or lost."""
    with guarded(), progress_line() as progress:
        from verifier.report.changes import compare
        from verifier.review import check_bundle

        results = [check_bundle(folder, workers=workers, progress=progress, notice=notice) for folder in (old, new)]
        difference = compare(*results)
        text = f"{difference.as_json()}\n" if json else str(difference)
    finish(text, difference.exit_code)


@app.command()
def init(
    network: Annotated[Path, typer.Argument(metavar="NETWORK", help="An ONNX or .nnet file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The problem file to write.")] = Path("problem.toml"),
    output: Annotated[str | None, typer.Option(metavar="NAME", help="Which output, if the graph has several.")] = None,
    vnnlib: Annotated[Path | None, typer.Option(metavar="FILE", help="A VNN-LIB query to write as a property.")] = None,
    force: Force = False,
) -> None:
    """Write a commented problem file to start from."""
    with guarded():
        from verifier.building.template import write_query, write_template

        notice(
            write_query(network, vnnlib, out, output, force) if vnnlib else write_template(network, out, output, force)
        )


def _shown(result: "Result", json: bool, report: Path | None, model: bool = False) -> str:
    if json:
        return result.as_json() + "\n"
    from verifier.report.terminal import summary

    return summary(result, report, sys.__stdout__, model)


def main() -> None:
    # Imports make most of a run's objects, and they live to its end: collecting them is time lost, at exit too.
    gc.set_threshold(200_000)
    prepare_streams()
    os.environ.pop("MPLBACKEND", None)  # no backend is used, but Matplotlib refuses to load with one that is absent
    try:
        app(prog_name="verifier")
    except OSError as error:  # from the help or a usage error, which typer prints
        notice(unwritten(error))
        sys.exit(2)
    except SystemExit as end:
        supervision = sys.modules.get("verifier.bounds.supervision")
        if supervision and supervision.lingering():  # Python would wait for that call, or free what it works on
            os._exit(end.code if isinstance(end.code, int) else 1)
        raise
    finally:
        gc.freeze()
