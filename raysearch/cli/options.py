"""Options that the commands share."""

import argparse
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from raysearch.runs.engine import Engine


def add_command(
    commands: Any, name: str, run: Callable[[argparse.Namespace], None], *, job: bool = True
) -> argparse.ArgumentParser:
    """A subcommand that calls `run`, described by its docstring. A job also takes the shared options."""
    parser = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
    parser.set_defaults(command=run)
    if not job:
        return parser
    parser.add_argument("--out", help="output folder or storage URI; repeating a command resumes it")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--config", metavar="FILE.yaml", help="settings file")
    parser.add_argument("--set", action="extend", nargs="+", default=[], metavar="KEY=VALUE", help="single settings")
    where = parser.add_argument_group("where it runs (results depend on these only through rounding)")
    where.add_argument("--engine", choices=["ray", "local"], default="ray", help="local is one process, without Ray")
    where.add_argument("--workers", type=_positive, help="trainers or evaluators; by default what suits the cluster")
    where.add_argument("--generators", type=_positive, help="actors that make batches, for each trainer")
    return parser


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--case", help="a name from `raysearch cases`, or a YAML file that defines one")
    parser.add_argument("--model", choices=["large-kernel", "compact", "cascade"], type=str.lower)
    parser.add_argument("--preset", choices=["paper", "laptop"], type=str.lower, help="size and budget (laptop)")


def given(arguments: argparse.Namespace, *flags: str) -> dict[str, Any]:
    """The settings that the user gave: --config, then --seed and the options named in `flags`, then --set."""
    from raysearch import layers

    typed = {flag: getattr(arguments, flag) for flag in ("seed", *flags) if getattr(arguments, flag) is not None}
    if str(typed.get("case")).lower().endswith((".yaml", ".yml")):
        content = layers.from_file(typed["case"])
        typed["case"] = content.get("case", content)
    return layers.merge(layers.from_file(arguments.config), layers.nest(typed), layers.from_assignments(arguments.set))


def with_default_case(given: dict[str, Any], engine: "Engine", search: str = "allsky") -> dict[str, Any]:
    """If no case was given: the search's 20 Hz case, at the paper's size if there are GPUs, else the short one."""
    from raysearch import layers

    case = given.get("case", {})
    if not isinstance(case, dict) or {"base", "name", "freq"} & case.keys():
        return given
    name, full = {"allsky": "allsky-20", "directed": "g347-20"}[search], engine.has_gpu()
    defaults = {"case": name if full else f"{name}-short", "preset": "paper" if full else "laptop"}
    return layers.merge(layers.nest(defaults), given)


@contextlib.contextmanager
def engine(arguments: argparse.Namespace) -> Iterator["Engine"]:
    """The engine that the user chose. Ray starts when it is first needed."""
    if arguments.engine == "local":
        from raysearch.runs.engine import LocalEngine

        yield LocalEngine()
    else:
        from raysearch.cluster.engine import RayEngine

        with RayEngine(arguments.workers, arguments.generators) as started:
            yield started


def print_table(columns: Mapping[str, Sequence[Any]]) -> None:
    from tabulate import tabulate

    from raysearch.records.report import cell

    printable = {key: ["".join(filter(str.isprintable, cell(v))) for v in values] for key, values in columns.items()}
    print(tabulate(printable, "keys", disable_numparse=True))


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number above 0, not {text!r}")
    return int(text)
