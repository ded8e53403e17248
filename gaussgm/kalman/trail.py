"""The calls that a tracker has taken since a diffuse start, kept in case they must be done again in long precision."""

from typing import NamedTuple, TypeAlias

from gaussgm.core.arrays import Floats
from gaussgm.kalman.long_precision import Law, is_affordable
from gaussgm.kalman.schedule import Move, View
from gaussgm.kalman.start import Start

Reading: TypeAlias = tuple[View, Floats]

# Each call copies the trail, and the tracker's memory is to stay constant.
LONGEST = 4096


class Trail(NamedTuple):
    start: Start
    calls: tuple[Move | Reading, ...] = ()
    law: Law | None = None  # after the first `done` calls
    done: int = 0

    def then(self, call: Move | Reading, p: int, margin: int) -> "Trail | None":
        """None once it would take too long. A step is two calls."""
        count = len(self.calls)
        if count >= LONGEST or not is_affordable(count // 2, len(self.start.mean), p, margin):
            return None
        return Trail(self.start, (*self.calls, call), self.law, self.done)

    def followed(self, margin: int) -> "Trail":
        """With the law at its end."""
        law, done = (self.law, self.done) if self.law and self.law.margin >= margin else (Law.of(self.start, margin), 0)
        for call in self.calls[done:]:
            if isinstance(call, Move):
                law = law.mapped(call.transition, call.shift, call.cov, call.root)
            else:
                law = law.updated(*call[0], call[1])[0]
        return Trail(self.start, self.calls, law, len(self.calls))
