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

    parser = options.add_command(actions, "scan", scan)
    parser.add_argument("run", metavar="RUN")
    parser.add_argument("--strain", nargs=2, required=True, metavar=("H1_FILE", "L1_FILE"), help="GWOSC HDF5")
    parser.add_argument("--slides", type=int, help="time slides for the false-alarm rates (100)")


def train(arguments: argparse.Namespace) -> None:
    """Train the GAN and the detectors, and test them."""
    from raysearch.records import folder, tracking
    from raysearch.runs.burst import study
    from raysearch.runs.burst.settings import resolve

    settings = resolve(options.given(arguments, "preset"))
    out = folder.output(arguments.out, f"burst-{settings.preset}")
    print(f"Burst study with the {settings.preset} preset; results go to {out.location}", flush=True)
    with options.engine(arguments) as engine:
        result = study.train(settings, out, engine)
    options.print_table(study.efficiency_table(result))
    print(study.headline(result), f"Report: {out.location}/report.html", tracking.where_to_look(), sep="\n")


def generate(arguments: argparse.Namespace) -> None:
    """Write waveforms from a run's GAN to Parquet, with a plot. Runs in one process on either engine."""
    from raysearch.records import folder
    from raysearch.runs.burst import generation

    settings = generation.GenerationSettings.parse(options.given(arguments, "mode", "count", "classes"))
    out = folder.output(arguments.out, f"bursts-{settings.mode}")
    table = generation.write(folder.locate(arguments.run), settings, out)
    print(f"{len(table['waveform']):,} waveforms: {out.location}/{generation.WAVEFORMS_FILE} and waveforms.png")


def scan(arguments: argparse.Namespace) -> None:
    """Search H1 and L1 strain for bursts. Runs in one process on either engine."""
    from raysearch.records import folder
    from raysearch.runs.burst import scan as scanning

    settings = scanning.ScanSettings.parse(options.given(arguments, "slides"))
    out = folder.output(arguments.out, "burst-scan")
    table = scanning.scan(folder.locate(arguments.run), arguments.strain, settings, out)
    options.print_table(scanning.loudest(table, 5))
    print(f"{len(table['gps'])} triggers: {out.location}/{scanning.TRIGGERS_FILE} and report.html")
