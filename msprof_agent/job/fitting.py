"""How one track lies against another: which operations pair, and how far apart the two clocks are.

Partners leave an operation together. So under the right shift the differences between two tracks' ends
are constant, and that constant is the offset of their clocks. Nobody can leave before a partner has
come, so a shift under which that happens is wrong, however small its scatter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from msprof_agent.arrays import Array
from msprof_agent.job.tracks import Track

MAX_SHIFT = 4096
"""The most operations by which two tracks can be apart, where their clocks do not show the shift."""
JITTER_NS = 50_000
"""The ends of true partners usually differ by less than this."""
SYNCHRONISED_NS = 1_000_000
"""Clocks that NTP keeps on one network are about this close."""
LEAST_SHARED = 3
"""Fewer shared ends than this fit under any shift, so they confirm nothing."""

_PROBE = 32
"""The search for a shift slides this many ends of one track along the other."""
_BEST_SHIFTS = 3
"""So many of the probe's best positions are then tried on the whole tracks."""
_SLACK_NS = 100_000
"""In real traces an operation seems to begin up to 60 us after one that needed it has ended."""
_DRIFT = 1e-4
"""Two free-running crystals part by up to 100 parts in a million."""
_STRAY_SHARE = 0.1
"""A stray is a pair that cannot be partners. A fit survives this share of them, as from bad times."""
_STRAYS_IN_A_ROW = 4
"""A lost record spoils every pair after it, while a bad time spoils one."""
_TICK_NS = 2_000
"""A scatter below this says nothing, so it is added to each before they are compared."""
_SYNCHRONISED_ADVANTAGE = 4
"""Most clocks are synchronised, so a fit that agrees with them counts as this many times as good."""
_UNSHIFTED_ADVANTAGE = 2
"""Most ranks start together, so a fit with no shift counts as this many times as good."""
_OFFSET_SCATTERS = 10
"""A loose fit knows the offset of the clocks only to within this many times its scatter."""


@dataclass(frozen=True)
class Fit:
    """One way of laying a track against an anchor."""

    shift: int = 0
    """Added to an operation's index in the track, it gives its partner's index in the anchor."""
    offset_ns: float = 0.0
    """How far the track's times are ahead of the anchor's."""
    scatter_ns: float = float("inf")
    """How far the differences lie from that offset, on average."""
    shared: int = 0
    """How many pairs of times were compared."""
    coverage: float = 1.0
    """The share of the shorter track's times that were compared."""
    measured: bool = False
    """Whether ends on the device were compared, rather than launches on the host."""
    possible: bool = True
    """Whether the operations can be partners, going by their names and windows."""

    @property
    def confirmed(self) -> bool:
        """Whether enough ends were compared to tell this shift from any other."""
        return self.measured and self.shared >= LEAST_SHARED

    @property
    def tight(self) -> bool:
        """Whether the ends lie as close together as those of true partners do."""
        return self.measured and self.possible and self.scatter_ns < JITTER_NS

    @property
    def misfit(self) -> float:
        """A measure by which fits are ranked; the smallest is the best."""
        misfit = (self.scatter_ns + _TICK_NS) / self.coverage**2
        if abs(self.offset_ns) < SYNCHRONISED_NS:
            misfit /= _SYNCHRONISED_ADVANTAGE
        return misfit


class Fitter:
    """Fits tracks, and remembers each result and the offset last seen between two nodes."""

    def __init__(self) -> None:
        self._fits: dict[tuple[Track, Track], Fit] = {}
        self._offsets: dict[tuple[str, str], float] = {}

    def fit(self, track: Track, anchor: Track) -> Fit:
        """Return the best fit of a track against an anchor."""
        if (track, anchor) in self._fits:
            return self._fits[track, anchor]
        nodes = track.member.worker.node, anchor.member.worker.node
        fit = self.obvious_fit(track, anchor)
        if fit is None and nodes in self._offsets:
            fit = _fit_at_offset(track, anchor, self._offsets[nodes])
        if fit is None:
            fit = best_fit(track, anchor)
        if fit.confirmed and fit.tight:
            self._offsets[nodes] = fit.offset_ns
        self._fits[track, anchor] = fit
        return fit

    def refit(self, track: Track, anchor: Track) -> bool:
        """Fit again, now that the workers' clocks are known. Return whether that changed the shift.

        Few ends, or ends that are perfectly regular, fit under many shifts, and the clocks choose among them.
        """
        fit = self.fit(track, anchor)
        offset_ns = track.member.worker.clock_offset_ns - anchor.member.worker.clock_offset_ns
        if not fit.measured or abs(fit.offset_ns - offset_ns) < SYNCHRONISED_NS:
            return False
        better = _evaluate(track, anchor, _shift_at_offset(track.end, anchor.end, offset_ns), measured=True)
        if better.shift == fit.shift or not better.measured or not better.possible:
            return False
        if abs(better.offset_ns - offset_ns) >= SYNCHRONISED_NS:
            return False
        self._fits[track, anchor] = better
        return True

    def obvious_fit(self, track: Track, anchor: Track) -> Fit | None:
        """Return the fit of two tracks whose operations end at the same moments, which needs no search."""
        fit = self._fits.get((track, anchor)) or _fit_at_offset(track, anchor, 0)
        if fit is None or not fit.tight or abs(fit.offset_ns) >= SYNCHRONISED_NS:
            return None
        self._fits[track, anchor] = fit
        return fit


def best_fit(track: Track, anchor: Track) -> Fit:
    """Search for the shift.

    Tracks that have no measured ends are compared by their launches, and never shifted: hosts run ahead
    of their devices by amounts that vary more than the intervals between operations do.
    """
    if not (track.measured and anchor.measured):
        return _evaluate(track, anchor, 0, measured=False)
    own = track.end
    theirs = anchor.end
    searched = {*_likely_shifts(own, theirs), *(-shift for shift in _likely_shifts(theirs, own))}
    by_clock = _shift_at_offset(own, theirs, 0)
    ending_together = len(theirs) - len(own)

    candidates = []
    for shift in sorted({0, by_clock, ending_together, *searched}, key=abs):
        fit = _evaluate(track, anchor, shift, measured=True)
        clocks_agree = fit.shared and abs(fit.offset_ns) < SYNCHRONISED_NS
        if shift in (0, ending_together) or fit.shared >= LEAST_SHARED or clocks_agree:
            candidates.append(fit)
    return min(candidates, key=_preference)


def wanders(track: Track, anchor: Track, fit: Fit) -> bool:
    """Say whether two tracks move apart over time, faster than clocks drift, as two jobs of one pace do."""
    if not fit.confirmed or fit.tight:
        return False
    own, differences = _differences(track.end, anchor.end, fit.shift)
    third = len(differences) // 3
    trend_ns = abs(np.median(differences[-third:]) - np.median(differences[:third]))
    span_ns = track.end[own[-1]] - track.end[own[0]]
    return bool(trend_ns > max(JITTER_NS + _DRIFT * span_ns, fit.scatter_ns))


def _preference(fit: Fit) -> tuple[bool, float]:
    """Return a key by which possible fits come first, and among them the best."""
    if fit.shift == 0:
        return not fit.possible, fit.misfit / _UNSHIFTED_ADVANTAGE
    return not fit.possible, fit.misfit


def _fit_at_offset(track: Track, anchor: Track, offset_ns: float) -> Fit | None:
    """Return the fit that a known offset of the clocks implies, if it leaves no doubt."""
    if not (track.measured and anchor.measured):
        return None
    fit = _evaluate(track, anchor, _shift_at_offset(track.end, anchor.end, offset_ns), measured=True)
    error_ns = abs(fit.offset_ns - offset_ns)
    is_exact = error_ns < JITTER_NS
    is_near_and_whole = error_ns < SYNCHRONISED_NS and fit.coverage == 1
    if fit.tight and (is_exact or is_near_and_whole):
        return fit
    return None


def _first_known(times: Array) -> int:
    return int(np.isfinite(times).argmax())


def _shift_at_offset(own: Array, theirs: Array, offset_ns: float) -> int:
    """Return the shift that pairs the first time of the later track with the nearest of the other."""
    own_first = _first_known(own)
    their_first = _first_known(theirs)
    lead_ns = own[own_first] - offset_ns - theirs[their_first]
    if lead_ns >= 0:
        return _nearest(theirs, own[own_first] - offset_ns) - own_first
    return their_first - _nearest(own, theirs[their_first] + offset_ns)


def _nearest(times: Array, moment: float) -> int:
    """Return the index of the known time that is nearest to the moment."""
    # `fmin` turns an unknown distance into an infinite one.
    return int(np.fmin(np.abs(times - moment), np.inf).argmin())


def _likely_shifts(later: Array, earlier: Array) -> Iterator[int]:
    """Yield the shifts under which the first times of `later` best match a stretch of `earlier`."""
    first = _first_known(later)
    known = int(min(np.isfinite(later).sum(), np.isfinite(earlier).sum()))
    if known < LEAST_SHARED:
        return
    # A probe of at most a third still finds tracks that overlap by no more than that.
    probe_length = max(min(_PROBE, known // 3), LEAST_SHARED)
    probe = later[first : first + probe_length]
    probed = np.isfinite(probe)
    differences = (sliding_window_view(earlier[: MAX_SHIFT + _PROBE], len(probe)) - probe)[:, probed]
    scatters = np.abs(differences - differences.mean(axis=1, keepdims=True)).sum(axis=1)
    for position in np.argsort(scatters, kind="stable")[:_BEST_SHIFTS].tolist():
        yield position - first


def _differences(own: Array, theirs: Array, shift: int) -> tuple[Array, Array]:
    """Return the indexes of the times in `own` that have a known partner, and how far ahead each is."""
    first = max(-shift, 0)
    stop = max(min(len(own), len(theirs) - shift), first)
    differences = own[first:stop] - theirs[first + shift : stop + shift]
    known = np.isfinite(differences).nonzero()[0]
    return known + first, differences[known]


def _evaluate(track: Track, anchor: Track, shift: int, *, measured: bool) -> Fit:
    """Return the fit under one shift: of the ends if they are measured, and else of the launches."""
    if measured:
        own, differences = _differences(track.end, anchor.end, shift)
        comparable = min(track.measured, anchor.measured)
    else:
        own, differences = _differences(track.launch, anchor.launch, shift)
        comparable = min(len(track.launch), len(anchor.launch))
    shared = len(own)
    if not shared:
        return Fit(shift)

    offset_ns = float(np.sort(differences)[shared // 2])
    scatter_ns = float(np.abs(differences - offset_ns).sum()) / shared
    theirs = own + shift
    strays = _names_differ(track.name[own], anchor.name[theirs])
    if measured:
        strays |= _left_too_early(track, own, anchor, theirs, offset_ns)

    # One node has one clock. Only a tight fit shows that two machines merely bear the same name.
    one_node = track.member.worker.node == anchor.member.worker.node
    is_loose = scatter_ns >= JITTER_NS
    clocks_differ = abs(offset_ns) > SYNCHRONISED_NS + _OFFSET_SCATTERS * scatter_ns
    possible = _are_rare(strays) and not (measured and one_node and is_loose and clocks_differ)
    return Fit(shift, offset_ns, scatter_ns, shared, shared / comparable, measured, possible)


def _names_differ(own: Array, theirs: Array) -> Array:
    """Say for each pair whether both have a name, and not the same."""
    return np.asarray((own != theirs) & (own != 0) & (theirs != 0))


def _left_too_early(track: Track, own: Array, anchor: Track, theirs: Array, offset_ns: float) -> Array:
    """Say for each pair whether one side ended before the other, which it needs, had begun."""
    their_ends = anchor.end[theirs]
    slack_ns = _SLACK_NS + _DRIFT * np.abs(their_ends - their_ends[len(theirs) // 2])
    anchor_early_ns = track.needed_from[own] - offset_ns - their_ends
    track_early_ns = anchor.needed_from[theirs] + offset_ns - track.end[own]
    return np.asarray(np.fmax(anchor_early_ns, track_early_ns) > slack_ns)


def _are_rare(strays: Array) -> bool:
    """Say whether the pairs that cannot be partners are few and scattered enough to be bad times."""
    if not strays.any():
        return True
    in_a_row = np.convolve(strays, np.ones(_STRAYS_IN_A_ROW)).max()
    return bool(strays.mean() <= _STRAY_SHARE and in_a_row < _STRAYS_IN_A_ROW)
