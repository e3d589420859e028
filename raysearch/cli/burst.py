"""`raysearch burst train`, `generate` and `scan`."""

import argparse
from typing import Any

from raysearch.cli import options


def register(commands: Any) -> None:
    about = "Generate bursts with a conditional GAN, and detect them."
    burst = commands.add_parser("burst", help=about, description=about)
    actions = burst.add_subparsers(required=True, metavar="ACTION")

    parser = options.add_command(actions, "train", train)
    parser.add_argument("--preset", choices=["paper", "laptop"], type=str.lower, help="size and budget (laptop)")
    settings = {
        "gan_training.epochs": "the length of the GAN's training",
        "examples.test": "the size of each test set",
        "false_alarm": "probability for each example",
    }
    options.add_job_options(parser, settings)

    parser = options.add_command(actions, "generate", generate)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument(
        "--mode",
        choices=["classes", "latent-line", "class-line", "vertex", "simplex", "uniform"],
        help="by class (the default), along lines, or with random class vectors",
    )
    parser.add_argument("--count", type=int, help="waveforms for each class or line, or in all (8)")
    parser.add_argument(
        "--classes",
        nargs="+",
        help="of sine-gaussian, ringdown, white-noise-burst, gaussian-pulse, bbh (all)",
    )
    options.add_job_options(parser, {}, unused=["--engine", "--workers", "--generators"])

    parser = options.add_command(actions, "scan", scan)
    parser.add_argument("run", metavar="RUN", nargs="?", help="a burst study, whose GAN replaces the analytic classes")
    parser.add_argument("--strain", metavar="PATH", help="files, folders or patterns of H1 and L1", **options.SEVERAL)
    parser.add_argument("--channel", help="where a file holds several of one detector", **options.SEVERAL)
    parser.add_argument("--vetoes", metavar="FILE", help="segment lists of times to leave out", **options.SEVERAL)
    parser.add_argument("--slides", type=int, help="a number of time slides; by default enough for 500 years")
    settings = {
        "background_years": "of time slides, if the data allow so many (500)",
        "flags": "the quality flags that data must pass ([DATA, BURST_CAT1, BURST_CAT2])",
        "ranking": "learned, hand-made, or auto, which learns from 30 minutes of data or more",
        "injections": "of each family, to measure the search (100 to 400)",
        "events": "most events that get a picture and a sky map (100)",
    }
    options.add_job_options(parser, settings, unused=["--generators"])


def train(arguments: argparse.Namespace) -> None:
    """Train the GAN and the detection networks, and test them."""
    options.run_job("train_bursts", arguments)


def generate(arguments: argparse.Namespace) -> None:
    """Write waveforms from a run's GAN to Parquet, with a plot."""
    options.run_job("save_bursts", arguments)


def scan(arguments: argparse.Namespace) -> None:
    """Search H1 and L1 strain for bursts."""
    options.run_job("scan_strain", arguments)
