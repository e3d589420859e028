"""The CPU time of the cascade and of `lalpulsar_Weave` on one window of allsky-20."""

import functools
import resource
import subprocess
import tempfile
from collections.abc import Iterator

from solar_system_ephemerides.paths import body_ephemeris_path

from benchmarks.speed.timing import BIN, Row, cpu_seconds
from raysearch.cw.case import Case
from raysearch.cw.catalogue import get_case
from raysearch.data.case_noise import noise_windows
from raysearch.models.cascade.settings import CascadeSettings

WINDOWS = 40


def run(program: str, **options: object) -> float:
    """Run one of LALSuite's programs; its CPU seconds."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    subprocess.run([BIN / program, *flags], check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def weave_seconds(case: Case) -> float:
    """One coherent segment at a maximum mismatch of 0.2, on noise that Weave makes itself."""
    with tempfile.TemporaryDirectory() as scratch:
        run(
            "lalpulsar_WeaveSetup",
            first_segment=f"{case.start:.0f}/{case.span:.0f}",
            detectors=",".join(case.detectors),
            ephem_earth=body_ephemeris_path("earth", "DE405"),
            ephem_sun=body_ephemeris_path("sun", "DE405"),
            output_file=f"{scratch}/setup.fits",
        )
        return run(
            "lalpulsar_Weave",
            setup_file=f"{scratch}/setup.fits",
            freq=f"{case.freq[0]}/{case.band}",
            f1dot=f"{case.f1dot[0]},{case.f1dot[1]}",
            semi_max_mismatch=0.2,
            sft_timebase=1800,
            sft_noise_sqrtSX="1,1",
            rand_seed=1,
            toplist_limit=100,
            output_file=f"{scratch}/result.fits",
        )


def cascade() -> Iterator[Row]:
    """With the banks built; the network's cost does not depend on its weights.

    Weave takes minutes, in which a machine's speed wanders, so the cascade is timed before and after it.
    """
    case, settings = get_case("allsky-20"), CascadeSettings()
    detector = settings.detector(case, settings.build(case))
    windows, first_bin = noise_windows(case, WINDOWS), round(case.freq[0] * case.segment_duration)
    timed = functools.partial(cpu_seconds, lambda: detector.score(windows, first_bin), rounds=9)
    (before,), weave, (after,) = timed(), weave_seconds(case), timed()
    yield Row(
        "Cascade: a window of `allsky-20`", (before + after) / 2 / WINDOWS, "`lalpulsar_Weave` on its band", weave
    )
