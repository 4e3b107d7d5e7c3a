"""Which workers really communicate with each other, where names and numbers alone cannot say.

Each track of a family is fitted against a few anchors: the tracks that claim one and the same role, and so
belong to different jobs. A track and an anchor are bound if each is clearly the other's best choice.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass

from msprof_agent.job.fitting import Fit, Fitter, wanders
from msprof_agent.job.tracks import Track

_ROUNDS = 3
"""Tracks that found no anchor choose new ones among themselves. The limit keeps the cost linear."""
_CLEARLY_BETTER = 2
"""A fit beats a rival only if the rival's misfit is this many times as large."""


@dataclass(frozen=True, eq=False)
class Trial:
    """The result of fitting one track against one anchor."""

    track: Track
    anchor: Track
    fit: Fit

    def in_track(self) -> range:
        """Return the indexes of the track's operations that have a partner."""
        return range(max(-self.fit.shift, 0), min(len(self.track.end), len(self.anchor.end) - self.fit.shift))

    def in_anchor(self) -> range:
        """Return the indexes of those partners."""
        own = self.in_track()
        return range(own.start + self.fit.shift, own.stop + self.fit.shift)


@dataclass
class Affinities:
    """What the times say about who belongs together."""

    bonds: list[Trial]
    """The trials whose workers communicate with each other."""
    refusals: list[Trial]
    """The trials whose operations cannot be partners."""


def gather_evidence(families: list[list[Track]], fitter: Fitter) -> Affinities:
    """Fit the tracks of each family against each other. Tracks with lost records prove nothing."""
    evidence = Affinities([], [])
    for family in families:
        remaining = [track for track in family if not track.member.doubtful]
        contested = len({track.role for track in remaining}) < len(remaining)
        for _ in range(_ROUNDS):
            if len(remaining) < 2:
                break
            anchors = choose_anchors(remaining)
            remaining = [track for track in remaining if track.role != anchors[0].role]
            trials = [trial for track in remaining for trial in _try_anchors(track, anchors, fitter)]
            refused = {trial for trial in trials if _is_refused(trial)}
            bonds = mutual_choices([trial for trial in trials if trial not in refused])
            evidence.bonds += bonds
            evidence.refusals += [trial for trial in refused if trial.fit.confirmed]
            # Among several jobs, a loose bond may be to a stranger, because the true anchor is absent.
            settled = {bond.track for bond in bonds if bond.fit.tight or not contested}
            remaining = [track for track in remaining if track not in settled]
    return evidence


def choose_anchors(tracks: list[Track]) -> list[Track]:
    """Return the tracks of the role that the most tracks claim; of equal roles, the best measured."""
    by_role: dict[Hashable, list[Track]] = defaultdict(list)
    for track in tracks:
        by_role[track.role].append(track)
    return max(by_role.values(), key=lambda rivals: (len(rivals), *completeness(rivals[0])))


def completeness(track: Track) -> tuple[int, int]:
    """Rank tracks by how much of them is known. The most complete makes the best anchor."""
    return track.measured, len(track.end)


def _is_refused(trial: Trial) -> bool:
    """Say whether the two tracks cannot be partners.

    Where no rank or place would show a second job by repeating, a fit must hold over time as well.
    """
    if not trial.fit.possible:
        return True
    return not trial.track.is_numbered and wanders(trial.track, trial.anchor, trial.fit)


def _try_anchors(track: Track, anchors: list[Track], fitter: Fitter) -> list[Trial]:
    """Fit a track against rival anchors. An obvious fit saves the search against all the others."""
    if len(anchors) > 1:
        anchors = [anchor for anchor in anchors if fitter.obvious_fit(track, anchor)] or anchors
    return [Trial(track, anchor, fitter.fit(track, anchor)) for anchor in anchors]


def mutual_choices(trials: list[Trial]) -> list[Trial]:
    """Return the trials in which the track and the anchor are clearly each other's best choice."""
    by_track: dict[Track, list[Trial]] = defaultdict(list)
    by_vacancy: dict[tuple[Track, Hashable], list[Trial]] = defaultdict(list)
    for trial in trials:
        by_track[trial.track].append(trial)
        by_vacancy[trial.anchor, trial.track.role].append(trial)
    chosen_by_tracks = {best for rivals in by_track.values() for best in _winners(rivals, Trial.in_track)}
    chosen_by_anchors = {best for rivals in by_vacancy.values() for best in _winners(rivals, Trial.in_anchor)}
    return [trial for trial in trials if trial in chosen_by_tracks and trial in chosen_by_anchors]


def _winners(rivals: list[Trial], claimed: Callable[[Trial], range]) -> Iterator[Trial]:
    """Yield each trial that clearly beats all the rivals that claim some of the same operations."""
    for trial in rivals:
        contenders = (
            rival for rival in rivals if rival is not trial and _overlap(claimed(trial), claimed(rival))
        )
        if all(_beats(trial.fit, rival.fit) for rival in contenders):
            yield trial


def _overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def _beats(fit: Fit, rival: Fit) -> bool:
    """Say whether a fit is clearly better than its rival."""
    if fit.measured != rival.measured:
        # Launches scatter far more than ends do, so the two misfits cannot be compared.
        return fit.tight
    return fit.misfit * _CLEARLY_BETTER < rival.misfit
