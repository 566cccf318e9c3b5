"""The work that every contender does, and how each waits for its turn on the machine.

The peers' environment imports this too, so it needs only the standard library.
"""

import os
import sys
import time

HIDDEN = [64, 64]
EPISODE_STEPS = 25
# On tensor spread:
COPIES, BATCH_STEPS = 256, 6_400
EPOCHS, MINIBATCH_STEPS = 4, 1_600  # MAPPO
UPDATES, REPLAY_BATCH_STEPS, REPLAY_STEPS = 32, 800, 200_000  # QMIX and MADDPG, per batch
# On mpe2, with MAPPO's default batches:
MPE_COPIES, MPE_BATCH_STEPS, MPE_EPOCHS, MPE_MINIBATCHES = 128, 3_200, 2, 8
SLOW_AGENTS = 6  # in the slow environment, which is mpe2's spread with more of them

WARM_UP_BATCHES = 2
SECONDS_PER_TURN = 1  # at least; short turns meet much the same machine, even a noisy one


class Turns:
    """Told of each batch, it prints a rate now and then, and waits for a line to go on."""

    def __init__(self) -> None:
        self._answers = os.fdopen(os.dup(1), "w", buffering=1)
        os.dup2(2, 1)  # whatever else is printed
        self._batches = self._steps = 0
        self._began = time.perf_counter()

    def did(self, steps: int) -> None:
        self._batches += 1
        self._steps += steps
        seconds = time.perf_counter() - self._began
        warm = self._batches - WARM_UP_BATCHES
        if warm == 0 or (warm > 0 and seconds >= SECONDS_PER_TURN):
            print(self._steps / seconds, file=self._answers)
            if not sys.stdin.readline():
                sys.exit()
            self._steps, self._began = 0, time.perf_counter()
