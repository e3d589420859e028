"""The report of a search."""

from collections.abc import Mapping
from typing import Any

from raysearch.cw.constants import DAY
from raysearch.formats.folder import Folder
from raysearch.records import report
from raysearch.records.report import Section
from raysearch.runs.search import figures, summary
from raysearch.runs.search.tables import Published
from raysearch.search.findings import Findings

ROWS_SHOWN = 20
LIMITS_SHOWN = 200


def write(out: Folder, findings: Findings, published: Published, facts: Mapping[str, Any]) -> None:
    band = findings.coverage.band
    sections = [
        Section("Result", " ".join(summary.statements(facts))),
        *_candidates(findings, published),
        _upper_limits(findings),
        *_stages(findings),
        Section("Vetoed", f"{facts['vetoed']} set aside.", table=summary.shown(published.vetoed, ROWS_SHOWN)),
        *_data(findings),
        report.settings_section(out),
    ]
    report.write(out, f"Search from {band[0]:.10g} to {band[1]:.10g} Hz", sections, pdf=True)


def _candidates(findings: Findings, published: Published) -> list[Section]:
    background = findings.background
    sections = [
        Section(
            "Candidates",
            "A p-value is the chance that noise alone gives so loud a candidate anywhere in this search. It comes from "
            f"a fit to the loudest of {background.windows:,} peaks of Gaussian noise with the data's "
            f"gaps and weights, {background.ratio:.3g} times as much as was searched. Parameters refer to GPS "
            f"{findings.coverage.epoch:.0f}, at the solar-system barycentre.",
            [figures.against_frequency(findings)],
            summary.shown(published.candidates, ROWS_SHOWN),
        )
    ]
    if not len(findings.leaders):
        return sections
    if findings.sightings.has_tracks:
        sections += [] if findings.coverage.sky else [Section("Sky", figures=[figures.on_the_sky(findings)])]
        for title, key in (("Spin-down", "f1dot"), ("Orbit", "asini")):
            if len(set(findings.coverage.ranges.get(key, ()))) > 1:
                sections.append(Section(title, figures=[figures.parameter_against_frequency(findings, key)]))
    text = (
        "The power of each segment round the loudest candidates, averaged over detectors. A candidate's track runs "
        "midway between the dashed lines; any orbit is taken out. A signal near the threshold is too weak to see in "
        "single segments."
    )
    return [*sections, Section("Tracks", text, [figures.spectrograms(findings)])]


def _upper_limits(findings: Findings) -> Section:
    limits, settings = findings.limits, findings.coverage.settings
    text = (
        f"The h0 at which {100 * settings.confidence:g} % of signals, added to the data, give "
        "a matching candidate that passes the vetoes and is louder than the band's loudest, with 95 % intervals. h0 is "
        "for all orientations, and the other two for the most and the least favourable. The share `excluded` of the "
        "band's sources lies too near a line and has no limit."
    )
    if settings.distance:
        text += f" Ellipticities are for {settings.distance:g} kpc and a moment of inertia of 1e38 kg m²."
    columns = [key for key in limits if not key.startswith(("h0_circular_", "h0_linear_"))]
    table = {key: limits[key][:LIMITS_SHOWN].tolist() for key in columns}
    table |= {key: [f"{edge:.10g}" for edge in table[key]] for key in ("freq_low", "freq_high")}
    return Section("Upper limits", text, figures.upper_limits(findings), table)


def _stages(findings: Findings) -> list[Section]:
    if not (stages := findings.stages):
        return []
    table = {
        "Stage": stages["stage"].tolist(),
        "Survivors": [f"{count:,}" for count in stages["survivors"].tolist()],
        "Injections lost": ["" if share != share else f"{share:.0%}" for share in stages["injections_lost"].tolist()],
    }
    text = "What each stage passed on, and where it lost the limits' injections, which lie on both sides of the limit."
    return [Section("Stages", text, table=table)]


def _data(findings: Findings) -> list[Section]:
    sft_sets, stretches = findings.coverage.sft_sets, findings.coverage.stretches
    files: dict[str, list[Any]] = {
        "Detector": [each.detector for each in sft_sets],
        "SFTs": [len(each.starts) for each in sft_sets],
        "Length (s)": [each.duration for each in sft_sets],
        "Tukey parameter": [each.taper for each in sft_sets],
        "Band (Hz)": [f"{each.band[0]:.4f} to {each.band[1]:.4f}" for each in sft_sets],
    }
    spans: dict[str, list[Any]] = {
        "Start (GPS)": [f"{case.start:.0f}" for case in stretches],
        "Days": [case.span / DAY for case in stretches],
        "Days of data, all detectors": (findings.data_time / DAY).tolist(),
    }
    return [Section("Data", table=files), Section("Stretches", table=spans)]
