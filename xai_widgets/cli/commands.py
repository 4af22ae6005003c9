"""The subcommands and their arguments."""

from __future__ import annotations

import argparse
import io
import os
import subprocess
import sys
import warnings
from collections.abc import Sequence
from dataclasses import fields
from importlib import metadata
from pathlib import Path

from xai_widgets.cli import selecting
from xai_widgets.cli.flags import add_display, add_settings, display_in, files_named, models_in, settings_in
from xai_widgets.errors import InputError, require
from xai_widgets.evaluation import evaluate
from xai_widgets.export import formats
from xai_widgets.export.display import Display
from xai_widgets.export.figure import checked_width
from xai_widgets.export.files import checked_destination, refuse_to_overwrite, save_file
from xai_widgets.metrics.removal.race import TOLERANCE
from xai_widgets.models.loading.spec import FORMS
from xai_widgets.recommendation import recommendation
from xai_widgets.recommendation.recommend import SETTINGS, recommend
from xai_widgets.study.compare import compare
from xai_widgets.study.run.plan import Options
from xai_widgets.study.study import SUFFIXES, Study


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "xai-widgets", description="Score saliency methods, and compare them.", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=metadata.version("xai-widgets"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=text, description=text, allow_abbrev=False)

    command("demo", "Open the demo notebook. Further options go to JupyterLab.")
    explain = command("explain", "Score one image, and save the result.")
    explain.add_argument("image")
    explain.add_argument("--model", required=True, metavar="SPEC", help=FORMS)
    explain.add_argument(
        "--out", required=True, action="append", metavar="FILE", help=" ".join(formats.SUFFIXES) + "; may be repeated"
    )
    add_display(explain)
    add_settings(explain, per_model=False)
    race = command("recommend", "Find the method that best shows what a model needs.")
    race.add_argument("--model", required=True, action="append", metavar="[NAME=]SPEC", help=FORMS)
    race.add_argument("--images", required=True, metavar="DIR", help="a folder, a quoted glob, a CSV, or one picture")
    race.add_argument("--out", action="append", default=[], metavar="FILE", help=" ".join(recommendation.SUFFIXES))
    race.add_argument("--targets", help="'folders', or a CSV of file and class (default: the top class)")
    race.add_argument("--tolerance", type=float, default=TOLERANCE, help="the share of the gain that counts as a tie")
    for flag in ("encoding", "file-column", "target-column"):
        race.add_argument(f"--{flag}", help="as for compare")
    add_settings(race, per_model=True, only=SETTINGS)
    study = command("compare", "Score many images on several models. The same command resumes.")
    study.add_argument("--model", required=True, action="append", metavar="[NAME=]SPEC", help=FORMS)
    study.add_argument("--images", required=True, metavar="DIR", help="a folder, a quoted glob, or a CSV of files")
    study.add_argument("--out", required=True, metavar="DIR")
    study.add_argument("--targets", help="'folders', or a CSV of file and class (default: the top class)")
    study.add_argument("--truth", help="the true classes, given as --targets; they only mark right and wrong")
    study.add_argument("--masks", metavar="DIR", help="a folder of masks, each named as its image")
    study.add_argument("--encoding", help="of the tables, unless it is UTF-8, UTF-16 or Windows-1252")
    for column, holds in (("file", "the files"), ("target", "the classes to explain"), ("truth", "the true classes")):
        study.add_argument(f"--{column}-column", metavar="HEADER", help=f"the table's column with {holds}")
    study.add_argument("--limit", type=int, metavar="N", help="a seeded sample, which a later run can extend")
    study.add_argument("--until", choices=["settled"], help="stop once more images would not change the winner")
    study.add_argument("--shard", metavar="I/N", help="do only this part, for array jobs")
    study.add_argument("--retry-errors", action="store_true", help="compute the cells that failed again")
    study.add_argument("--recompute", nargs="+", action="extend", metavar="NAME", help="methods or metrics to redo")
    study.add_argument("--overwrite", action="store_true", help="let other pictures or targets replace stored rows")
    study.add_argument("--dry-run", action="store_true", help="print the expected time and disk use")
    study.add_argument("--ray", nargs="?", const="", metavar="ADDRESS", help="use Ray; with no address, a local one")
    study.add_argument("--workers", type=int, help="Ray actors (default: one for each GPU, or else CPU)")
    add_settings(study, per_model=True)
    report = command("report", "Save a study's summary.")
    report.add_argument("study", metavar="DIR")
    report.add_argument("--out", required=True, action="append", metavar="FILE", help=" ".join(SUFFIXES))
    selecting.add_arguments(command("select", "Sort and filter a study's rows, and save them with their maps."))
    report.add_argument("--width", type=float, help="of a figure or a paper's table, in inches")
    report.add_argument(
        "--style", choices=("report", "paper"), default="report", help="paper: a .tex table and its .bib"
    )
    drop = command("drop", "Delete methods, metrics or models from a study.")
    drop.add_argument("study", metavar="DIR")
    for kind in ("methods", "metrics", "models"):
        drop.add_argument(f"--{kind}", nargs="+", action="extend", metavar="NAME")
    explain.add_argument("--width", type=float, default=7.0, help="of a figure, in inches")
    return parser


def _explain(arguments: argparse.Namespace) -> None:
    display = display_in(arguments)
    Display.of(display)  # all checked now, so that a slip costs no computing
    checked_width(arguments.width)
    paths = [checked_destination(path, formats.SUFFIXES) for path in arguments.out]
    for path in paths:
        refuse_to_overwrite(path, files_named(arguments))
    result = evaluate(arguments.model, arguments.image, progress=True, **settings_in(arguments))
    for path in paths:
        result.save(path, width=arguments.width, **display)
    print(result)


def _recommend(arguments: argparse.Namespace) -> None:
    models = models_in(arguments)
    paths = [checked_destination(path, recommendation.SUFFIXES) for path in arguments.out]
    if paths and len(models) > 1:
        raise InputError("--out holds the answer for one model. Run the command once for each.")
    for path in paths:
        refuse_to_overwrite(path, files_named(arguments))
    options = {
        key: getattr(arguments, key) for key in ("tolerance", "targets", "encoding", "file_column", "target_column")
    }
    choices = recommend(models, arguments.images, **options, **settings_in(arguments, list(models)))
    for name, choice in choices.items():
        print(f"{name}\n{choice}\n")
        for path in paths:
            choice.save(path)


def _compare(arguments: argparse.Namespace) -> None:
    models = models_in(arguments)
    settings = settings_in(arguments, list(models))
    options = {option.name: getattr(arguments, option.name) for option in fields(Options)}
    engine, address = "local" if arguments.ray is None else "ray", arguments.ray or None
    options |= {"out": arguments.out, "engine": engine, "address": address, "workers": arguments.workers} | settings
    if arguments.dry_run:
        print(compare(models, arguments.images, dry_run=True, **options))
        return
    study = compare(models, arguments.images, **options)
    summary = study.summary()
    print(summary)
    if len(summary.table) and not any(summary.table[column.key].count() for column in summary.record.columns):
        raise InputError("Nothing was scored; the status says why. Fix that, then run this again with --retry-errors.")


def _drop(arguments: argparse.Namespace) -> None:
    study = Study.open(arguments.study)
    print(study.drop(methods=arguments.methods, metrics=arguments.metrics, models=arguments.models).summary())


def _report(arguments: argparse.Namespace) -> None:
    study = Study.open(arguments.study)
    for path in arguments.out:
        print(f"Saved {study.save(path, width=arguments.width, style=arguments.style)}")


def _demo(options: Sequence[str]) -> int:
    for module, package in (("jupyterlab", "jupyterlab"), ("timm", "timm"), ("skimage", "scikit-image")):
        require(module, package, "The demo")
    here = Path(__file__).parents[1]
    source = next(
        path for path in (here / "quick_start.ipynb", here.parent / "notebooks/quick_start.ipynb") if path.exists()
    )
    notebook = (Path.cwd() if os.access(Path.cwd(), os.W_OK) else Path.home()) / "xai-widgets-demo" / source.name
    if not notebook.exists():  # an earlier copy may hold the user's work
        save_file(notebook, source.read_bytes())
    quiet = ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate", "--LabApp.news_url=None"]
    as_root = ["--allow-root"] if hasattr(os, "geteuid") and os.geteuid() == 0 and "--allow-root" not in options else []
    command = [sys.executable, "-m", "jupyterlab", str(notebook), *quiet, *as_root, *options]
    if os.name == "posix":  # so that Ctrl-C and kill reach JupyterLab itself
        os.execv(sys.executable, command)
    return subprocess.call(command)


_COMMANDS = {
    "explain": _explain,
    "recommend": _recommend,
    "compare": _compare,
    "report": _report,
    "select": selecting.select,
    "drop": _drop,
}


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take σ
        sys.stdout.reconfigure(errors="replace")
    parser = _parser()
    arguments, others = parser.parse_known_args(argv)
    try:
        if arguments.command == "demo":
            return _demo(others)
        if others:
            parser.error(f"unrecognized arguments: {' '.join(others)}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
            _COMMANDS[arguments.command](arguments)
    except InputError as error:
        print(error, file=sys.stderr)
        return 2
    except OSError as error:
        if error.filename is None:
            raise
        print(f"The system rejects the path {str(error.filename)[:200]!r}: {error.strerror}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("Stopped." + (" The same command resumes." if arguments.command == "compare" else ""), file=sys.stderr)
        return 130
    return 0
