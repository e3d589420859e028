"""The sky-map study of a trained run, from settings to files."""

import functools
import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from raysearch import layers, parallel
from raysearch.formats.folder import Folder
from raysearch.formats.healpix import to_fits
from raysearch.records import claims, report
from raysearch.records.folder import RunFolder
from raysearch.runs import plots, run_report, trained
from raysearch.runs.engine import Engine
from raysearch.schema import Settings
from raysearch.studies.skymap import SkyStudy, to_healpix

log = logging.getLogger(__name__)


class SkymapSettings(Settings):
    positions: int = Field(32768, ge=1, le=4_194_304)
    injections: int = Field(200, ge=1, le=1_000_000, description="at each position")
    rho_squared: PositiveFloat | None = Field(None, description="by default where p_det is 50 %")
    seed: NonNegativeInt


FILES = ("skymap.yaml", "skymap.json", "skymap.parquet", "skymap.fits", "skymap.png")


def map_sky(run: Folder, engine: Engine, changes: Mapping[str, Any], out: Folder | None = None) -> dict[str, Any]:
    """Write the `FILES` and the report. Returns what skymap.json holds."""
    trained_with, evaluation, out = trained.trained_settings(run), trained.evaluation(run), out or run
    case, threshold = trained_with.test_case, evaluation["threshold"]
    settings = layers.resolve(SkymapSettings, {"seed": trained_with.test_seed}, changes)
    inputs = {"model_sha256": trained.model_sha256(run), "case": case.name, "threshold": threshold}
    with claims.hold(out, claims.Claim("skymap", settings, inputs, extends=out == run, writes=FILES)) as out:
        if not all(map(out.is_current, ("skymap.parquet", "skymap.json"))):
            with engine.pool(trained.loader(run), trained_with.model.wants_gpu) as pool:
                _measure(functools.partial(SkyStudy, case, threshold, settings.seed), settings, pool, out)
        table, summary = out.read_table("skymap.parquet"), out.read_json("skymap.json")
        summary["p_det"] = table["detected"].sum() / table["injections"].sum()
        summary["false_alarm"] = evaluation["false_alarm"]
        out.write_json("skymap.json", summary)
        healpix, header = to_healpix(table), [("RHO2", summary["rho_squared"], "power of the injected signals")]
        out.write_bytes("skymap.fits", to_fits(healpix, "P_DET", header))
        out.write_bytes("skymap.png", report.png(plots.sky(healpix, case, summary)))
        run_report.write(run, out)
        return summary


def describe(folder: Folder) -> str:
    summary = folder.read_json("skymap.json")
    if "p_det" not in summary:
        return "The sky map has not finished: repeat its command to resume it."
    return f"{run_report.sky_map_headline(summary)}\nMap: {folder.location}/skymap.png"


def _measure(study: Callable[[bool], SkyStudy], settings: SkymapSettings, pool: parallel.Pool, out: RunFolder) -> None:
    if not out.is_current("skymap.json"):
        (gpu,) = pool.map(lambda model, _: model.on_gpu, [None])
        # A hundredth of the map's signals at each try keeps the search for the power a small part of the cost.
        count = int(np.clip(settings.positions * settings.injections // 100, 256, 16384))
        plan = {"positions": settings.positions, "injections": settings.injections, "gpu": gpu}
        power = settings.rho_squared or study(gpu).half_power(pool, count)
        out.write_json("skymap.json", plan | {"rho_squared": power})
    plan = out.read_json("skymap.json")  # a resumed map keeps its shards, whatever it now runs on
    power, shards = plan["rho_squared"], out.shards / "sky"
    log.info("Injecting at rho² = %.1f", power)
    table = study(plan.get("gpu", False)).measure(power, settings.positions, settings.injections, pool, shards)
    out.write_table("skymap.parquet", table, {"rho_squared": str(power), "frame": "equatorial J2000, radians"})
