"""The table of candidates, which every stage of a search passes to the next."""

import dataclasses
import enum
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from raysearch.cw import source, tracks
from raysearch.cw.case import Case
from raysearch.cw.constants import MAX_DOPPLER
from raysearch.cw.source import Params, Source
from raysearch.formats.folder import Table, join_tables


class Veto(enum.IntEnum):
    """Why a candidate does not count."""

    NONE = 0
    OUTSIDE_BAND = 1
    KNOWN_LINE = 2
    VERY_LOUD_LINE = 3
    STEADY_LINE = 4
    EXCESS_POWER = 5
    DISAGREEMENT = 6
    POOR_FIT = 7
    TURNED_DOWN = 8

    def text(self, detail: str) -> str:
        return _VETO_TEXTS[self].format(detail)


_VETO_TEXTS = {
    Veto.NONE: "",
    Veto.OUTSIDE_BAND: "outside the band",
    Veto.KNOWN_LINE: "known line at {}",
    Veto.VERY_LOUD_LINE: "near a very loud line in {}",
    Veto.STEADY_LINE: "a line of constant frequency in {}",
    Veto.EXCESS_POWER: "excess power under the track in {}",
    Veto.DISAGREEMENT: "the detectors disagree, with most power in {}",
    Veto.TURNED_DOWN: "a line in {}, turned down before the search",
    Veto.POOR_FIT: "subtracting it leaves much power: a wandering line, or a source outside the ranges searched",
}


def line_name(low: float, high: float, cause: str) -> str:
    """The detail of a `Veto.KNOWN_LINE`."""
    return f"{(low + high) / 2:.4f} Hz" + (f": {cause}" if cause else "")


class Caution(enum.IntFlag):
    """What the data cannot tell about a candidate that counts."""

    NONE = 0
    LINE_LIKE = enum.auto()
    POOR_FREQUENCY = enum.auto()
    HIDES_OTHERS = enum.auto()
    OUT_OF_BUDGET = enum.auto()

    def text(self) -> str:
        return "; ".join(_CAUTION_TEXTS[each] for each in self)


_CAUTION_TEXTS = {
    Caution.LINE_LIKE: "a line in one detector fits about as well",
    Caution.POOR_FREQUENCY: "the data cannot tell its frequency from a Doppler shift",
    Caution.HIDES_OTHERS: "it is so loud that far quieter sources may be merged into it",
    Caution.OUT_OF_BUDGET: "the budget did not allow a second search for weak sources under it",
}


@dataclass(frozen=True)
class Candidates:
    """Columns of equal length. Parameters refer to the start of all the data, at the barycentre.

    A model that estimates no track leaves the last three empty, and its `freq` is in the detectors' frame.
    """

    statistic: np.ndarray
    freq: np.ndarray  # Hz
    freq_error: np.ndarray  # Hz by which `freq` may miss: three standard deviations
    track_low: np.ndarray  # Hz; the detectors see the source between this and `track_high`
    track_high: np.ndarray
    stretch: np.ndarray  # in which it was seen
    cell: np.ndarray
    members: np.ndarray  # how many peaks it stands for
    echo: np.ndarray  # the share of its 2F that may reappear anywhere in its cell
    veto: np.ndarray  # of `Veto`
    veto_detail: np.ndarray  # text for the reader, such as the detector at fault
    caution: np.ndarray  # of `Caution`

    two_f: np.ndarray | None = None  # coherent over the stretch
    two_f_alone: Mapping[str, np.ndarray] = field(default_factory=dict)  # by detector
    estimates: Mapping[str, np.ndarray] = field(default_factory=dict)  # the source's parameters other than `freq`

    @classmethod
    def of_model(cls, found: Table, case: Case, epoch: float, stretch: int = 0, cell: int = 0) -> Self:
        """From the columns of `Detector.candidates`, with nothing vetoed yet. `epoch` is the start of all the data."""
        count = len(found["freq"])
        common: dict[str, Any] = {
            "statistic": found["statistic"].astype(float),
            "stretch": np.full(count, stretch),
            "cell": np.full(count, cell),
            "members": np.ones(count, int),
            "echo": np.zeros(count),
            "veto": np.full(count, Veto.NONE),
            "veto_detail": np.full(count, "", object),
            "caution": np.full(count, Caution.NONE),
        }
        if not {*source.SPIN, *source.SKY, "two_f"} <= found.keys():
            # `freq` is a window's centre, and a signal stands out most in the window whose middle half holds it.
            freq, quarter = found["freq"].astype(float), case.band / 4
            error = MAX_DOPPLER * freq + 2 * quarter
            return cls(freq=freq, freq_error=error, track_low=freq - quarter, track_high=freq + quarter, **common)
        params = {key: found[key].astype(float) for key in source.phase_parameters(found)}
        low, high = tracks.extent(case.observation, params)
        params = source.moved(params, epoch - case.start)
        return cls(
            freq=params.pop("freq"),
            freq_error=np.zeros(count),
            track_low=low,
            track_high=high,
            two_f=found["two_f"].astype(float),
            two_f_alone={name: found[f"two_f_{name}"].astype(float) for name in case.detectors},
            estimates=params,
            **common,
        )

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """The rows of all `parts`, of which there must be one at least."""
        return cls.from_table(join_tables([part.as_table() for part in parts]))

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """The inverse of `as_table`."""
        columns: dict[str, Any] = {}
        for key, column in table.items():
            name, _, inner = key.partition(".")
            columns[name] = columns.get(name, {}) | {inner: column} if inner else column
        return cls(**columns)

    def as_table(self) -> Table:
        """Flat columns, such as `estimates.alpha`."""
        table: Table = {}
        for name, value in vars(self).items():
            if isinstance(value, Mapping):
                table |= {f"{name}.{inner}": column for inner, column in value.items()}
            elif value is not None:
                table[name] = value
        return table

    def __len__(self) -> int:
        return len(self.statistic)

    def __getitem__(self, chosen: np.ndarray | slice | list[int]) -> Self:
        """Some rows, by a mask, by their places or by a slice."""
        return self._with_each_column(lambda _, column: column[chosen])

    def replace(self, **columns: Any) -> Self:
        return dataclasses.replace(self, **columns)

    def with_rows(self, places: np.ndarray | list[int], rows: Self) -> Self:
        """A copy with `rows` at `places`."""
        new = rows.as_table()

        def changed(key: str, column: np.ndarray) -> np.ndarray:
            column = column.copy()
            column[places] = new[key]
            return column

        return self._with_each_column(changed)

    def vetoed(self, where: np.ndarray, veto: Veto, detail: np.ndarray | str = "") -> Self:
        """A copy in which the rows of the mask `where` have this veto, unless they have one already."""
        new = where & self.passed
        return self.replace(veto=np.where(new, veto, self.veto), veto_detail=np.where(new, detail, self.veto_detail))

    def cautioned(self, where: np.ndarray, caution: Caution) -> Self:
        return self.replace(caution=self.caution | np.where(where, caution, Caution.NONE))

    def loudest_first(self) -> Self:
        return self[np.argsort(-self.statistic, kind="stable")]

    @property
    def has_tracks(self) -> bool:
        return self.two_f is not None

    @property
    def passed(self) -> np.ndarray:
        return self.veto == Veto.NONE

    @property
    def is_line(self) -> np.ndarray:
        """Which rows are vetoed as disturbances."""
        return ~self.passed & (self.veto != Veto.OUTSIDE_BAND)

    def may_lie_in(self, band: tuple[float, float]) -> np.ndarray:
        return (band[0] <= self.freq + self.freq_error) & (self.freq - self.freq_error <= band[1])

    def params(self, seconds: float = 0) -> Params:
        """The sources' parameters, so many seconds after the start of the data."""
        return source.moved({"freq": self.freq, **self.estimates}, seconds)

    def source(self, row: int, seconds: float = 0) -> Source:
        return {key: float(column[0]) for key, column in self[[row]].params(seconds).items()}

    def reasons(self) -> list[str]:
        return [Veto(int(veto)).text(detail) for veto, detail in zip(self.veto, self.veto_detail, strict=True)]

    def cautions(self) -> list[str]:
        return [Caution(int(each)).text() for each in self.caution]

    def _with_each_column(self, change: Callable[[str, np.ndarray], np.ndarray]) -> Self:
        return self.from_table({key: change(key, column) for key, column in self.as_table().items()})
