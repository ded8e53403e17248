"""Mending the steps of a pass for which double precision was not enough."""

from collections.abc import Callable

import numpy as np

from gaussgm.core.arrays import Floats, pointers, ranges
from gaussgm.kalman import records
from gaussgm.kalman.diffuse import BLURRED, LOST
from gaussgm.kalman.long_precision import Law, LongPass, is_affordable, margin_for
from gaussgm.kalman.moments import Moments
from gaussgm.kalman.start import Start
from gaussgm.kalman.workspace import Fields
from gaussgm.models.system_parts import Parts


def sharpen(
    moments: Moments,
    cursors: Fields,
    tallies: Fields,
    what: int,
    parts: Parts,
    noise_roots: Floats,
    start: Start,
    y: Floats,
    in_doubles: Callable[[Floats], Floats],
) -> None:
    """Do the blurred steps again in long precision or, if that would take too long, give up those that are lost.

    Once a later reading is clear, the filter's blur has left the likelihood and the smoothed laws. `in_doubles` gives
    the log-likelihood of one series without this mending.
    """
    _, p, d = parts.observation.shape
    lengths, origins, blurred = cursors["length"], cursors["origin"], tallies["blurred"]
    firsts, places = pointers(lengths), pointers(lengths - origins)
    lasting = (tallies["clarity"] < BLURRED) & (blurred > 0) & (tallies["count"] == cursors["count"])
    smoothing, stale = what == records.FOR_SMOOTHER, tallies["stale"] > 0
    # What has sunk is missed by the volume of a part of the start, and by the smoothed laws at earlier readings.
    wrong_volume = stale & (tallies["determined"] < start.diffuse.sum())
    missed = wrong_volume | (stale & smoothing & (tallies["fresh"] > 0))
    whole = lasting | missed | tallies["doubtful"] | (cursors["blurred"] > 0)
    ends = np.maximum(blurred, tallies["stale"]) * (not smoothing)
    ends = np.where(whole, lengths, np.minimum(ends + (ends > 0), lengths))
    ends, margin = ends * (whole | (ends > origins)), margin_for(tallies["faded"].max())
    if y.ndim > 2 or not is_affordable(ends.sum(), d, p, margin):
        tallies["doubtful"] |= lasting & (tallies["lost"] == blurred)
        lost = np.minimum(tallies["lost"] + (tallies["lost"] > 0), lengths) * (lasting | (not smoothing))
        sunk = tallies["sunk"] > -np.log(LOST)
        lost = np.maximum.reduce([lost, cursors["lost"], tallies["fresh"] * (stale & sunk & smoothing)])
        tallies["doubtful"] |= (lost > 0) & (y.ndim > 2)  # a draw cannot be inf
        moments.give_up(ranges(places[:-1], (lost - origins).clip(0)))
        # The last determining reading settles the volume, and what had sunk by then fades as fast afterwards.
        for series in np.flatnonzero(wrong_volume & (y.ndim == 2)):
            own = y[firsts[series] :][: min(2 * tallies["stale"][series], lengths[series])]
            if is_affordable(len(own), d, p, margin):
                right = LongPass(parts, noise_roots, Law.of(start, margin), own).filtered[-1].log_likelihood
                moments.log_likelihoods[series] += right - in_doubles(own)[0]
            else:
                tallies["doubtful"][series] = True
        return
    for series in ends.nonzero()[0]:
        own, place = y[firsts[series] :][: ends[series]], places[series]
        run = LongPass(parts, noise_roots, Law.of(start, margin), own)
        laws = run.predicted if what == records.PREDICTED else run.filtered
        if smoothing:
            laws = run.smooth(moments.cross_cov[place:] if len(moments.cross_cov) else None)
        moments.amend(place, laws[origins[series] :])
        if whole[series]:
            moments.log_likelihoods[series], tallies["doubtful"][series] = run.filtered[-1].log_likelihood, False
