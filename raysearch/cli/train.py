"""`raysearch train` and `raysearch sweep`."""

import argparse
from typing import Any

from raysearch.cli import options

TRAINING_SETTINGS = {
    "training.epochs": "with training.steps_per_epoch, the length of the training",
    "training.batch_size": "examples a step, over all workers",
    "training.learning_rate": "of the optimiser",
    "training.optimizer": "adam or muon",
    "case.noise": "gaussian, or instrument for lines and a drifting floor",
    "bank_size": "signals from which examples are drawn",
    "case.segment_duration": "such as 12h; any setting of the case can be changed so",
    "model.width": "the large-kernel network's; or any keyword of your own function",
    "evaluation.signals": "test signals for p_det",
}


def register(commands: Any) -> None:
    parser = options.add_command(commands, "train", train)
    options.add_model_options(parser)
    parser.add_argument(
        "--search",
        choices=["allsky", "directed"],
        help="without --case: this search's 20 Hz case, at full size if there are GPUs and else the short one",
    )
    _add_data_options(parser)
    options.add_job_options(parser, TRAINING_SETTINGS)

    parser = options.add_command(commands, "sweep", sweep)
    options.add_model_options(parser)
    parser.add_argument("--trials", type=int, help="how many to train (laptop: 6, paper: 24)")
    _add_data_options(parser)
    own = {
        "space": "the axes, such as {learning_rate: [0.001, 0.003]}",
        "early_stopping": "false lets every trial finish",
    }
    options.add_job_options(parser, own | TRAINING_SETTINGS)


def _add_data_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--like", nargs="+", metavar="GLOB", help="train on these SFT files' dates, gaps and noise")
    parser.add_argument("--band", metavar="LOW:HIGH", help="with --like: Hz; by default all that the files cover")
    parser.add_argument("--lines", metavar="FILE", help="with --like: lists of known lines", **options.SEVERAL)


def train(arguments: argparse.Namespace) -> None:
    """Train a continuous-wave model and evaluate it."""
    options.run_job("train", arguments)


def sweep(arguments: argparse.Namespace) -> None:
    """Find the segment duration, kernel widths, bank size or other settings to train with."""
    options.run_job("sweep", arguments)
