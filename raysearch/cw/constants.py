"""Physical constants, in SI units. Lengths are in light-seconds and speeds in units of c."""

DAY = 86400.0
YEAR = 365.25 * DAY  # Julian

OBLIQUITY = 0.4090926006005829  # radians: 84381.406 arcseconds at J2000, as TEMPO2 and PINT take it
AU = 499.004783836
SUN_RADIUS = 2.322
SUN_SCHWARZSCHILD = 9.852e-6  # 2 G M / c³

# The Earth's orbit at perihelion gives 1.01e-4 and its spin 1.6e-6. LAL asks for this much room round a signal.
MAX_DOPPLER = 1.07e-4
# 1/s, of a detector: 0.029 m/s² from the Earth's spin at Livingston, and 0.006 m/s² from its orbit.
MAX_ACCELERATION = 1.2e-10
# Hz. The antenna pattern spreads a signal over two cycles a sidereal day on either side: 4.6e-5 Hz in all.
SIDEBANDS = 5e-5
