"""Durations and sky positions as people write them."""

import subprocess
import sys

import lal
import pytest
from astropy import units as u
from astropy.coordinates import SkyCoord

from raysearch.errors import InputError
from raysearch.schema import Settings
from raysearch.units import Seconds, SkyPosition

CAS_A = lal.TranslateHMStoRAD("23:23:27.9"), lal.TranslateDMStoRAD("58:48:42")


class Example(Settings):
    span: Seconds = 1
    sky: SkyPosition | None = None


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("1 week", 604800), ("30 minutes", 1800), ("6h", 21600), ("10 Days", 864000), ("2 hrs", 7200), ("90 sec", 90),
        ("5 S", 5), ("1h 30min", 5400), ("6 months", 15778800), ("1e3", 1000), ("1e3 s", 1000), (2 * u.day, 172800),
    ],
)  # fmt: skip
def test_durations(written, seconds):
    assert Example.parse({"span": written}).span == pytest.approx(seconds)


@pytest.mark.parametrize(
    "written",
    [
        CAS_A,
        "{}:{}".format(*CAS_A),
        ["23:23:27.9", "+58:48:42"],
        ["23h23m27.9s", "58d48m42s"],
        ["350.86625 degrees", "58.811667°"],
        "23:23:27.9 +58:48:42",
        "23 23 27.9 +58 48 42",
        "350.86625 deg 58.811667 deg",
        "350.86625deg,58.811667deg",
        [350.86625 * u.deg, 58.811667 * u.deg],
        SkyCoord(*CAS_A, unit="rad").galactic,
    ],
)
def test_sky_positions_agree_with_lal(written):
    assert Example.parse({"sky": written}).sky == pytest.approx(CAS_A, abs=1e-7)


def test_a_declination_just_south_keeps_its_sign():
    assert Example.parse({"sky": ["0:30:00", "-00:30:00"]}).sky == pytest.approx((lal.PI / 24, -lal.PI / 360))


@pytest.mark.parametrize(
    ("key", "written", "message"),
    [
        ("sky", [287.817, 0.585], "plain numbers are radians"),
        ("sky", ["287.817 deg", 0.585], "only one .* has a unit"),
        ("sky", ["287:49:01", "0:35:06"], "not an angle"),
        ("sky", ["10 deg", "91 deg"], "not on the sky"),
        ("sky", ["1 km", "1 km"], "not an angle"),
        ("sky", [float("nan"), 0], "not on the sky"),
        ("sky", 4.0, "a right ascension and a declination"),
        ("span", "30 m", "not a unit of time"),
        ("span", "1,5 h", "not a duration"),
    ],
)
def test_doubtful_values_are_refused(key, written, message):
    with pytest.raises(InputError, match=f"{key}: .*{message}"):
        Example.parse({key: written})


def test_plain_numbers_do_not_import_astropy():
    code = "import sys, raysearch.units as u; u.seconds('6'); u.sky_position('1:1'); sys.exit('astropy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
