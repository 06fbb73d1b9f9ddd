"""Write one HTML page, or Markdown, about a history or some runs."""

import argparse
import sys
from pathlib import Path

from harness.core.errors import ExitCode, InputError
from harness.suites.plugin import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="*", metavar="RUN", help="folders of runs, or JUnit files (default: out)")
    add("--db", type=Path, metavar="FILE", help="report on this history instead")
    add("--html", type=Path, metavar="FILE", help="default: report.html, unless --markdown")
    add("--markdown", metavar="FILE", help="append to FILE, such as $GITHUB_STEP_SUMMARY; - prints")
    add(
        "--nights", type=arguments.count, default=45, metavar="N", help="how far back (default: 45)"
    )
    add("--runner", type=arguments.name, metavar="NAME", help="for JUnit files that name none")


def execute(args: argparse.Namespace) -> int:
    from harness.core.outputs import check_notes, check_output, write_output
    from harness.core.ownership import Kind
    from harness.results.report.digest import digest_of_history, digest_of_runs
    from harness.results.report.markdown import render_markdown
    from harness.results.report.page import render_page

    if args.db and (args.paths or args.runner):
        raise InputError("--db reports on the whole history; `history add` puts a run into it")
    paths = [Path(path) for path in args.paths or ["out"]]
    if args.db:
        paths = [args.db]
    html = args.html
    if not html and not args.markdown:
        html = Path("report.html")
    inputs = [path / name for path in paths for name in ("", "junit.xml", "results.json")]
    if html:
        check_output(html, Kind.PAGE, inputs)
    if args.markdown not in (None, "-"):
        check_notes(Path(args.markdown), inputs)
    if args.html and args.markdown and args.html.resolve() == Path(args.markdown).resolve():
        raise InputError("--html and --markdown name the same file")
    if args.db:
        digest = digest_of_history(args.db, args.nights)
    else:
        digest = digest_of_runs(paths, args.runner, args.nights)

    if html:
        write_output(html, render_page(digest).encode(), Kind.PAGE)
        print(f"wrote {html}: {digest.tally}", file=sys.stderr)
    if args.markdown == "-":
        print(render_markdown(digest), end="")
    elif args.markdown:
        write_output(Path(args.markdown), f"\n{render_markdown(digest)}".encode(), append=True)
    return ExitCode.OK
