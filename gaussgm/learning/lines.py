"""Looking along one line through a log-likelihood, with no derivative and no idea of its units."""

import math
from collections.abc import Callable

# The change of the log-likelihood at a distance along the line, or -inf beyond a wall.
Line = Callable[[float], float]

# A loss after which a line is not expected to rise again: five standard errors.
DEEP = 12.0
# A peak among the samples is searched if it comes this near to the best of them.
PROMISING = 2.0
# The ratio of each distance to the last, and the most steps to take.
STRIDE, MOST_STEPS = 3.0, 80
# How far a first guess at a distance may be out.
SPAN = 1e40
# A logarithm may be far out on its plateau, so that all that matters lies in this share of the way back.
FINEST = 1e-9
# A loss that only just shows, in units of the noise.
FAINT = 50


def distance_to(size: Callable[[float], float], guess: float, least: float, most: float) -> float:
    """A distance at which `size` is between `least` and `most`. It is 0 if there is none before a wall or for ever."""
    near, far, distance, stride = 0.0, math.inf, guess, STRIDE
    while guess / SPAN < distance < guess * SPAN and far > (1 + FINEST) * near:
        found = size(distance)
        if least <= found <= most:
            return distance
        near, far = (distance, far) if found < least else (near, distance)
        distance = near * stride if far == math.inf else math.sqrt(near) * math.sqrt(far) if near else far / stride
        stride *= stride**0.5
    return 0.0


def _walk(line: Line, guess: float, noise: float, near: float) -> dict[float, float]:
    """Samples of one half of a line, from the first change that shows until it has fallen deep or levelled off."""
    samples: dict[float, float] = {}

    def size(distance: float) -> float:
        change = samples[distance] = samples[distance] if distance in samples else line(distance)
        return min(change, noise) if change > 0 else -change

    distance = distance_to(size, guess, noise, near)
    if distance and min(map(abs, samples.values())) < noise:  # the end of a plateau may rise before it falls
        distance = distance_to(size, guess, noise, min(near, FAINT * noise)) or distance
    for _ in range(MOST_STEPS if distance else 0):
        wall = min((at for at, change in samples.items() if change == -math.inf and at > distance), default=math.inf)
        # On a parabola, one step goes just past DEEP.
        loss = -samples[distance]
        stride = min(max(math.sqrt(2 * DEEP / loss), STRIDE), 2 * STRIDE) if loss > DEEP / 30 else STRIDE
        ahead = min(stride * distance, distance + (wall - distance) * (1 - 1 / STRIDE))
        ahead = min(ahead, wall, *(at for at in samples if distance < at < wall))
        if ahead not in samples:
            samples[ahead] = line(ahead)
        if samples[ahead] > -math.inf:
            if samples[ahead] < max(0, *samples.values()) - DEEP or abs(samples[ahead] - samples[distance]) < noise:
                break
            distance = ahead
    return samples


def explored(line: Line, guess: float, landmarks: list[float], noise: float, near: float) -> dict[float, float]:
    """The gain at distances of every size in both directions, with any promising peak among them.

    Args:
        line: The change of the log-likelihood, which is 0 at 0.
        guess: A first distance to try.
        landmarks: Further distances to try, unless the line has fallen deep before them.
        noise: A change that counts as none.
        near: No peak is looked for between 0 and a loss as small as this.
    """
    samples = {0.0: 0.0} | _walk(line, guess, noise, near)
    nearest = min((at for at in samples if -near < samples[at] < -near / 30), default=0)
    guess = nearest * math.sqrt(-near / 3 / samples[nearest]) if nearest else guess  # as on a parabola
    samples |= {-at: change for at, change in _walk(lambda at: line(-at), guess, noise, near).items()}
    depth = max(samples.values()) - DEEP
    deep = [at for at, change in samples.items() if -math.inf < change < depth]
    samples |= {at: line(at) for at in landmarks if at not in samples and not any(at / end > 1 for end in deep if end)}
    places, floor = sorted(at for at in samples if samples[at] > -math.inf), max(samples.values()) - PROMISING
    for left, peak, right in zip(places, places[1:], places[2:]):
        beside = samples[left], samples[right]
        if abs(samples[peak]) > noise and samples[peak] > max(*beside, floor, min(beside) + noise):
            from scipy.optimize import minimize_scalar

            options = {"xatol": (right - left) / 100}
            found = minimize_scalar(lambda at: -max(line(at), min(beside)), bounds=(left, right), options=options)  # noqa: B023
            samples[float(found.x)] = -float(found.fun)
    return samples
