"""Which model searches the data: the plain cascade, or a trained run that fits them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from raysearch.cw.case import Case
from raysearch.data.dataset import SftSet
from raysearch.errors import InputError
from raysearch.formats.folder import Folder
from raysearch.models import networks
from raysearch.models.base import Detector
from raysearch.runs import trained
from raysearch.runs.settings import RunSettings
from raysearch.search import layout

FREQUENCY_TOLERANCE = 0.05  # tracks scale with frequency, and a model does not notice so small a change
TIME_TOLERANCE = 1.0  # s


@dataclass(frozen=True)
class TrainedModel:
    folder: Folder

    @functools.cached_property
    def settings(self) -> RunSettings:
        return trained.trained_settings(self.folder)

    def __call__(self, data: Case) -> Detector:
        """The run's detector, told of the data's gaps and weights."""
        case = self.settings.case.replace(weights=data.weights)
        return self.settings.model.detector(case, self._network)

    @functools.cached_property
    def _network(self) -> Any:
        networks.import_keras()
        return self.settings.model.load_for(self.settings.case, self.folder)

    def check(self, sft_sets: Sequence[SftSet], band: tuple[float, float] | None) -> None:
        """Refuse data for which the run was not trained, naming every difference."""
        case, (start, end) = self.settings.case, layout.time_range(sft_sets)
        detectors, differences = [each.detector for each in sft_sets], []
        if set(detectors) != set(case.detectors):
            differences.append(f"detectors {', '.join(case.detectors)}, but the data have {', '.join(detectors)}")
        if start < case.start - TIME_TOLERANCE or end > case.start + case.span + TIME_TOLERANCE:
            differences.append(
                f"the dates GPS {case.start:.0f} to {case.start + case.span:.0f}, but the data run from "
                f"{start:.0f} to {end:.0f}, and Doppler tracks depend on the date"
            )
        if band and not (
            case.freq[0] * (1 - FREQUENCY_TOLERANCE) <= band[0] and band[1] <= case.freq[1] * (1 + FREQUENCY_TOLERANCE)
        ):
            differences.append(
                f"the frequencies {case.freq[0]:g} to {case.freq[1]:g} Hz, but the band is {band[0]:g}:{band[1]:g}"
            )
        if differences:
            raise InputError(
                f"{self.folder.location} was trained for {'; and for '.join(differences)}. "
                "Leave out --run, or train a model with `raysearch train --like`"
            )
