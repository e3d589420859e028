"""The burst scan beside PycWB, on 10 minutes of the test strain: efficiency at one false-alarm rate, and CPU time.

    python -m venv PEER && PEER/bin/pip install pycwb==1.1.0rc1
    RAYSEARCH_TEST_DATA=FOLDER python -m benchmarks.burst_pycwb PEER SCRATCH

Each search sets its threshold on time slides of the strain, and then looks at the same strain with bursts added.
PycWB has the settings of its GWOSC template, but a lower cut and half the band, and it gets whichever of two rankings
serves it better. Its catalogue of wavelet overlaps is made here, so that it downloads nothing, and is not timed.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import burst_data
from benchmarks.burst_data import START
from benchmarks.burst_events import loudest_at, share
from raysearch import streams
from raysearch.burst import waveforms as wf
from raysearch.burst.scan import populations
from raysearch.data.strain import find_strain
from raysearch.formats import yaml_files

SECONDS, EDGE = 600, 10
SEED = 21
LAGS = 60
RANK = 4  # the trigger of PycWB's slides that is its threshold, which sets the false-alarm rate
SNRS = (8, 12)
CATALOGUE = "OverlapCatalog8-128.bin"
PEER_SETTINGS = {
    "analysis": "2G", "cfg_search": "r", "optim": False, "ifo": ["L1", "H1"], "refIFO": "L1", "nproc": 1,
    "inRate": burst_data.RATE, "levelR": 2, "fLow": 16.0, "fHigh": 512.0, "l_low": 3, "l_high": 7, "l_white": 9,
    "gps_start": START, "gps_end": START + SECONDS + 2 * EDGE, "segLen": SECONDS, "segMLS": 300, "segEdge": EDGE,
    "lagStep": 1.0, "healpix": 5, "bpp": 0.001, "subnet": 0.5, "subcut": 0.0, "netRHO": 4.0, "netCC": 0.5, "Acore": 1.7,
    "Tgap": 0.2, "Fgap": 128.0, "delta": 0.5, "cfg_gamma": -1.0, "LOUD": 300, "pattern": 5, "save_cluster": False,
    "channelNamesRaw": ["L1:STRAIN", "H1:STRAIN"], "wdmXTalk": CATALOGUE,
}  # fmt: skip


def timed(command: list[str | Path], folder: Path) -> float:
    """CPU-seconds of the command, which a second call reads from the first."""
    if not (record := folder / f"{Path(command[0]).name}.cpu").exists():
        settings = os.environ | {"XDG_CONFIG_HOME": str(folder), "NUMBA_NUM_THREADS": "1"}
        with record.with_suffix(".log").open("w") as log:
            _, status, usage = os.wait4(
                subprocess.Popen(command, cwd=folder, env=settings, stdout=log, stderr=log).pid, 0
            )
        assert status == 0, f"see {log.name}"
        record.write_text(f"{usage.ru_utime + usage.ru_stime:.1f}")
    return float(record.read_text())


def write_data(folder: Path, more: list[burst_data.Addition]) -> None:
    """The same strain as HDF5 for one search and as frames for the other."""
    from gwpy.timeseries import TimeSeries

    seconds = SECONDS + 2 * EDGE
    for name, stored in find_strain(burst_data.simulate(folder, seconds, "test", SEED, more)).items():
        frame = folder / f"{name[0]}-{name}_SIMULATED-{START}-{seconds}.gwf"
        samples = stored.read(START, START + seconds).samples
        TimeSeries(samples, t0=START, sample_rate=stored.rate, name=f"{name}:STRAIN").write(frame)
        (folder / f"{name}.txt").write_text(f"{frame}\n")


def run_peer(peer: Path, folder: Path, lags: int) -> tuple[pd.DataFrame, float]:
    frames = [str(folder / f"{name}.txt") for name in PEER_SETTINGS["ifo"]]
    settings = PEER_SETTINGS | {"lagSize": lags, "frFiles": frames, "filter_dir": str(folder.parent)}
    (folder / "pycwb.yaml").write_bytes(yaml_files.dump(settings))
    (folder / "astropy").mkdir(exist_ok=True)  # nor may Astropy fetch the Earth's rotation
    offline = "[utils.data]\nallow_internet = False\n[utils.iers.iers]\nauto_download = False\n"
    (folder / "astropy" / "astropy.cfg").write_text(offline)
    cpu = timed([peer / "bin" / "pycwb", "run", "pycwb.yaml", "--work-dir", "peer", "--force-overwrite"], folder)
    table = pd.read_parquet(folder / "peer" / "catalog" / "catalog.parquet")
    return table.assign(gps=table["gps_time"]), cpu


def run_ours(folder: Path, *options: str) -> float:
    command = [Path(sys.executable).with_name("raysearch"), "burst", "scan", "--strain", "H1", "L1", "--out", "ours"]
    return timed(
        [*command, "--engine", "local", "--no-tracking", "--set", "injections=0", "events=0", *options], folder
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("peer", "scratch"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    arguments = parser.parse_args()
    peer, noise, signals = arguments.peer, arguments.scratch / "noise", arguments.scratch / "signals"
    if not (catalogue := arguments.scratch / CATALOGUE).exists():
        make = [peer / "bin" / "python", "-m", "wdm_wavelet.catalog", "--levels", "8", "16", "32", "64", "128"]
        subprocess.run([*make, "--output", catalogue], check=True)
    rng, times = streams.generator(SEED, "peer/bursts"), EDGE + 8 + 7.35 * np.arange(80)
    names, snr = np.resize(wf.CLASSES, len(times)), np.resize(SNRS, len(times))
    if not noise.exists():
        write_data(noise, [])
    if not signals.exists():
        drawn = [
            burst_data.draw_burst(rng, populations.CLASSES[n], *each)
            for n, *each in zip(names, snr, times, strict=True)
        ]
        write_data(signals, [addition for additions, *_ in drawn for addition in additions])

    def show(label: str, found: np.ndarray) -> None:
        print(f"{label}: {'; '.join(f'SNR {each}: {share(found[snr == each])}' for each in SNRS)}")

    (slid, peer_cpu), (found, _) = run_peer(peer, noise, LAGS + 1), run_peer(peer, signals, 1)
    slid, rate = slid[slid["lag_idx"] > 0], RANK / (LAGS * SECONDS)
    print(f"At {rate * 86400:.1f} false alarms a day. PycWB's {LAGS} slides hold {len(slid)} triggers")
    for key in ("rho", "rho_alt"):
        for least in (0.5, 0.7):
            threshold = np.sort([*slid[key][slid["net_cc"] > least], *np.zeros(RANK)])[-RANK]
            kept = found[found["net_cc"] > least].sort_values(key, ascending=False)
            show(f"PycWB, {key} > {threshold:.2f}, netcc > {least}", loudest_at(kept, times, key) > threshold)
    our_cpu, _ = run_ours(noise), run_ours(signals, "slides=1")
    background = pd.read_parquet(noise / "ours" / "background.parquet")
    threshold = background["statistic"][np.searchsorted(background["far_hz"], rate)]
    show("raysearch", loudest_at(pd.read_parquet(signals / "ours" / "triggers.parquet"), times) > threshold)
    print(f"CPU-seconds: PycWB {peer_cpu} for {LAGS * SECONDS:,} s of slides")
    print(f"raysearch {our_cpu} for {1 / background['far_hz'].min():,.0f} s of slides")


if __name__ == "__main__":
    main()
