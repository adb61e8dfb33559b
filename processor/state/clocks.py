"""Stream time, by which things time out.

It comes from the records, and the wall clock plays no part, so whatever times out does so at the
same record however fast the input is read. A clock shows the latest time that it believes:

- It believes a step forward that is in keeping with the stream's recent steps, its *pace*.
- A record that is further ahead is *pending*. Records that agree with the clock refute the pending
  ones. If instead those pile up, the stream has really been silent, and the clock *jumps*.
- It ignores a record that is behind, unless most records since a jump show that to have been wrong.
  Then it goes on from its reading, at another distance from the records' times.

So readings never run backwards. What was stamped while any were pending ages from the jump.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from operator import itemgetter
from statistics import median_low
from typing import final

BORNE_OUT = 1000  # records, after which the time that a stream began with is never given up
JITTER = 1000  # milliseconds by which any two clocks may differ

_HOUR, _YEAR = 3_600_000, 365 * 86_400_000
_FEWEST_STEPS, _MOST_STEPS = 5, 32  # that make a pace
# Pending records that prove any silence. Where 3 in 10 are wrong, such a run has a chance of 1e-12.
_QUORUM = 24
# In a fast stream one producer's batch is longer than that, so they must also last a while.
_LONGEST_BATCH, _BATCH_TIME = 500, 2000
_LONGEST_BURST = 100  # records between silences, for those to be the stream's habit
_PACES = 4  # that one step may be long
_SAMPLE = 8  # records that show a producer's clock
_MOST_JUMPS = 64


@final
@dataclass(slots=True)
class Clock:
    """All in milliseconds. It is stored as its fields in order, so new ones go last.

    A copy shares its sequences, which are therefore replaced and never changed.
    """

    now: int = 0
    skew: int | None = None  # from a record's time to a reading; None until it is told a time
    gap: int = -1  # what was stamped up to this reading is from before a very long silence
    pending: Sequence[Sequence[int]] | None = None  # each one's time, and the reading when it came
    support: int = 0  # records that have agreed with it since the last jump
    last_weighed: Sequence[int] = ()  # a time and an offset
    steps: Sequence[int] = ()
    silences: Sequence[int] = ()  # the lengths of the last few, while they come often
    jumps: Sequence[Sequence[int]] = ()  # the readings at the first pending record and at the jump
    nudges: int = 0  # since time last passed
    stalled_at: int | None = None  # the reading since which all records have been behind
    last_jump: int | None = None  # its length; None while the first times could be the wrong ones
    dissent: int = 0  # records since then that lie about as far behind
    behind: Sequence[int] = ()  # the times of the latest of those
    lead: int = 0  # of the last producer that was found to be ahead
    sightings: int = 0  # of that lead

    def __post_init__(self) -> None:
        self.last_weighed = tuple(self.last_weighed)
        if isinstance(self.pending, int):  # Format 2 had one at most.
            self.pending = ((self.pending, self.now),)

    def tick(self, time: int, offset: int, longest_jump: float, timeout: float = math.inf) -> int:
        """Take a record's time, and say how many earlier ones it shows to have been wrong.

        One record moves it by `longest_jump` at most, which must be no less than the longest
        `timeout`. A record that is offered again counts once.
        """
        if self.skew is None:
            self._start(time)
        elif self.last_weighed == (time, offset):
            return 0
        self.last_weighed = time, offset
        ahead = time - self.now + (self.skew or 0)
        if 0 <= ahead <= JITTER and ahead <= longest_jump and not self.pending:
            self._agree(ahead)
            return 0
        tolerance = self._tolerance(longest_jump)
        if ahead < -min(JITTER, longest_jump):
            self._weigh_dissent(time, longest_jump)
            return self._refute(time, tolerance) if ahead >= -tolerance else 0
        if ahead <= tolerance:
            self._agree(ahead)
            return self._refute(time, tolerance)
        if not self.pending and ahead <= self._early_tolerance(longest_jump, timeout):
            self._note_jump(ahead)
            self._agree(ahead)
        else:
            self._defer(time, tolerance)
            while (silence := self._proven_silence()) is not None:
                began = self._jump(silence, longest_jump)
                self._restart_ages(began, min(timeout, longest_jump))
        return 0

    def age(self, since: int) -> float:
        if since <= self.gap:
            return math.inf
        return self.now - (self.counts_from(since) if self.jumps else since)

    def counts_from(self, since: int) -> int:
        """The reading from which the age counts of something that was stamped with this one."""
        at = bisect_right(self.jumps, since, key=itemgetter(0))
        return max(since, self.jumps[at - 1][1]) if at else since

    @property
    def _time(self) -> int:
        return self.now - (self.skew or 0)

    @property
    def _has_pace(self) -> bool:
        return len(self.steps) >= _FEWEST_STEPS

    @property
    def _pace(self) -> int:
        """A step that nine in ten do not exceed."""
        return sorted(self.steps)[9 * (len(self.steps) - 1) // 10] if self.steps else 0

    @property
    def _is_wary(self) -> bool:
        """Whether it has a pace to go by, or has already met times that disagree."""
        return self._has_pace or self.dissent > 1

    def _tolerance(self, longest_jump: float = math.inf) -> float:
        return min(max(JITTER, _PACES * self._pace * self._has_pace), longest_jump)

    def _early_tolerance(self, longest_jump: float, timeout: float) -> float:
        """A handful of records have no pace, and one late record may be all that follows them."""
        if self._is_wary:
            return 0
        likely = max(_HOUR, 2 * timeout, _PACES * self._pace) if len(self.steps) > 1 else math.inf
        return min(likely, longest_jump)

    def _start(self, time: int) -> None:
        self.skew, self.pending, self.last_jump = self.now - time, None, None
        self.steps = self.silences = self.behind = ()
        self.support = self.dissent = self.sightings = 0

    def _agree(self, ahead: int) -> None:
        self.support, self.stalled_at = self.support + 1, None
        if ahead > 0:
            self.now, self.nudges = self.now + ahead, 0
            self.steps = (*self.steps[1 - _MOST_STEPS :], ahead)

    def _nudge(self) -> int:
        """A new reading, which tells what is stamped from now on from what was before."""
        if self.nudges < _QUORUM:
            self.now, self.nudges = self.now + 1, self.nudges + 1
        return self.now

    def _defer(self, time: int, tolerance: float) -> None:
        if not self.pending or time - self.pending[-1][0] > tolerance:
            self._nudge()
        self.pending = (*(self.pending or ()), (time, self.stalled_at or self.now))
        self.stalled_at = None

    def _refute(self, time: int, tolerance: float) -> int:
        """Only the older half, since this record may be a straggler from before a silence."""
        if not (pending := self.pending):
            return 0
        lead, half = pending[-1][0] - time, (len(pending) + 1) // 2
        if not self._is_known_lead(lead):
            self.lead, self.sightings = lead, 0
        self.sightings += len(pending) == 1
        self.pending = pending[half:] or None
        return sum(each - time > tolerance for each, _ in pending[:half])

    def _is_known_lead(self, ahead: int) -> bool:
        return abs(ahead - self.lead) <= min(self.lead / 2, 8 * self._tolerance())

    def _proven_silence(self) -> int | None:
        """It ends at an early one of the pending times, which most of the others vouch for."""
        times = sorted(time for time, _ in self.pending or ())
        if len(times) < 2 or not self._is_proven(times):
            return None
        later = times[len(times) // 4 :]
        return max((later if self._is_proven(later, len(times)) else times)[0] - self._time, 0)

    def _is_proven(self, times: Sequence[int], count: int = 0) -> bool:
        """The less a silence is like the stream's past, the more records it takes."""
        silence, count = max(times[0] - self._time, 0), count or len(times)
        if not self._is_wary:
            return count >= len(self.steps)
        if count >= min((silence / self._tolerance()) ** 2, _LONGEST_BATCH):
            return True
        if len(self.silences) > 1 and silence <= 2 * sorted(self.silences)[-2]:
            return count >= (3 if self.support <= _LONGEST_BURST else _QUORUM)
        lasted = max(count * self._pace, times[3 * len(times) // 4] - times[0])
        return count >= _QUORUM and lasted >= _BATCH_TIME

    def _jump(self, ahead: int, longest_jump: float) -> int:
        """The pending records are weighed again from there. Gives the reading of the first."""
        pending, skew = self.pending or (), self.skew or 0
        times, began = sorted(time for time, _ in pending), pending[0][1]
        is_together = times[-1] - times[0] < max(self.lead / 2, 8 * self._tolerance())
        if self.sightings > 1 and self._is_known_lead(ahead) and is_together:
            self.skew, self.sightings = skew - ahead, 0  # That producer is alone now.
        elif self._began_wrong(ahead, len(times)):
            self.skew, self.last_jump = skew - ahead, 0
        else:
            self.silences = (*self.silences[-2:], ahead) if self.support < BORNE_OUT else ()
            if ahead > longest_jump:
                self.skew, self.gap = skew - ahead, began - 1
            else:
                self.now += ahead
        self._note_jump(ahead)
        steps = [ahead]
        if len(times) >= _QUORUM and times == [time for time, _ in pending]:
            # The stream may have slowed down for good.
            steps += [median_low(later - each for each, later in pairwise(times))] * _SAMPLE
        self.steps = (*self.steps, *filter(None, steps))[-_MOST_STEPS:]
        self.pending, self.nudges, tolerance = None, 0, self._tolerance(longest_jump)
        for time, reading in pending:
            if (ahead := time - self._time) > tolerance:
                self.pending = (*(self.pending or ()), (time, reading))
            elif ahead >= 0:
                self._agree(ahead)
        return began

    def _began_wrong(self, ahead: int, pending: int) -> bool:
        """Whether its first times are outvoted, or are those of a clock that was never set."""
        if self.last_jump is not None or self.support >= BORNE_OUT:
            return False
        is_outvoted = self._has_pace and self.support < pending
        return is_outvoted or abs(self._time) < _YEAR < ahead

    def _note_jump(self, length: int) -> None:
        """Jumps that few records have borne out are undone together, if at all."""
        if self.support >= _QUORUM:
            self.last_jump = length
        elif self.last_jump is not None:
            self.last_jump += length
        self.support, self.dissent, self.behind = 0, 0, ()

    def _restart_ages(self, began: int, timeout: float) -> None:
        now = self.now
        jumps = [each for each in self.jumps if each[0] < began and now - each[1] <= timeout]
        if len(jumps) >= _MOST_JUMPS:  # The one that is the least part of any age gives way.
            jumps.remove(min(jumps, key=lambda each: (each[1] - each[0]) / (now - each[0])))
        self.jumps = (*jumps, (began, now))

    def _weigh_dissent(self, time: int, longest_jump: float) -> None:
        """Records that are merely late are scattered, or bear no relation to the last jump."""
        lag = self._time - time
        self.stalled_at = self.stalled_at or self._nudge()
        if self.last_jump is None:
            if self.support >= BORNE_OUT:
                return
        elif not self.last_jump / 2 <= lag <= 2 * self.last_jump:
            return
        self.dissent += 1
        self.behind = behind = (*self.behind[1 - _SAMPLE :], time)
        lag = self._time - max(behind)
        is_one_clock = len(behind) == _SAMPLE and max(behind) - min(behind) < lag / 4
        if self.dissent > self.support and (is_one_clock or lag > longest_jump):
            self.skew, self.pending, self.stalled_at = self.now - max(behind), None, None
            self.lead, self.sightings = self.last_jump or lag, min(self.support, 2)
            self.steps = [later - each for each, later in pairwise(sorted(set(behind)))]
            self.support, self.last_jump, self.dissent, self.behind = self.dissent, 0, 0, ()
