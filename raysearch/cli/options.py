"""Options that the commands share, and their way to the functions of `raysearch.api`."""

import argparse
from collections.abc import Callable, Collection, Mapping
from typing import Any

MODEL_AGAIN = "your own network's MODULE:FUNCTION; needed only if it has layers of your own"
SEVERAL: dict[str, Any] = {"action": "extend", "nargs": "+"}
_SHARED: dict[str, dict[str, Any]] = {
    "--seed": {"type": int, "help": "of every random draw"},
    "--engine": {"choices": ["ray", "local"], "help": "local is one process, without Ray"},
    "--workers": {"type": int, "help": "trainers or evaluators; by default what suits the cluster"},
    "--generators": {"type": int, "help": "actors that make batches, for each trainer"},
    "--no-tracking": {"dest": "tracking", "action": "store_false", "help": "send nothing to MLflow"},
}


def add_command(commands: Any, name: str, run: Callable[[argparse.Namespace], None]) -> argparse.ArgumentParser:
    """A subcommand that calls `run`, described by its docstring. Options that are not given are absent."""
    parser = commands.add_parser(
        name,
        help=run.__doc__,
        description=run.__doc__,
        argument_default=argparse.SUPPRESS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=run)
    return parser


def add_job_options(parser: argparse.ArgumentParser, settings: Mapping[str, str], unused: Collection[str] = ()) -> None:
    """The shared options, after the job's own. The help lists its main `settings`, and leaves out `unused` options."""
    group = parser.add_argument_group("settings, and where it runs")
    group.add_argument("--out", help="output folder or storage URI; repeating a command resumes it")
    group.add_argument("--config", metavar="FILE.yaml", help="settings file")
    group.add_argument("--set", metavar="KEY=VALUE", help="single settings, which win over all others", **SEVERAL)
    for flag, details in _SHARED.items():  # every job accepts them all, so that one script can pass them to each
        option = group.add_argument(flag, **details)
        if flag in unused:
            option.help = argparse.SUPPRESS
    if settings:
        width = max(map(len, settings))
        parser.epilog = "\n".join(["main settings:", *(f"  {key:{width}}  {text}" for key, text in settings.items())])


def add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--case", help="a name from `raysearch cases`, or a YAML file that defines one")
    parser.add_argument("--model", help="large-kernel, compact, cascade, an installed model, or MODULE:FUNCTION")
    parser.add_argument("--preset", choices=["paper", "laptop"], type=str.lower, help="size and budget (laptop)")


def run_job(name: str, arguments: argparse.Namespace) -> None:
    """Call the function `name` of `raysearch.api` with the options as keywords, and print its result."""
    from raysearch import api, layers
    from raysearch.records import tracking

    keywords = {key: value for key, value in vars(arguments).items() if key not in ("command", "set")}
    assigned = layers.flatten(layers.from_assignments(getattr(arguments, "set", ())))
    result = getattr(api, name)(**keywords | assigned)
    print(result)
    if hasattr(result, "folder") and result.folder.has(tracking.STATE_FILE):
        print(tracking.where_to_look())
