"""Time per agent-step and peak memory of mean-field training, from 100 to 10,000 agents.

Each case trains on the Ising model through RLlib, in a process of its own. Only the population
changes: copies, steps and the steps that replay holds stay the same. Linux only.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from common import Table

import marl_rllib

LATTICES = {100: (10, 10), 1_000: (50, 20), 10_000: (100, 100)}
CASES = {
    "mfq, team": ("MFQ", {"replay_steps": 1_024}),
    "mfq, graph": ("MFQ", {"replay_steps": 1_024, "neighborhood": "graph"}),
    "mfq, nearest": ("MFQ", {"replay_steps": 1_024, "neighborhood": "nearest"}),
    "mfac, radius": ("MFAC", {"batch_steps": 128, "neighborhood": "radius", "radius": 2}),
}
STEPS, ALLOWANCE = 1_024, 1.5


def status_mib(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(key))


def built(case: str, width: int, height: int, steps: int):
    name, settings = CASES[case]
    config = getattr(marl_rllib, f"{name}Config")().evaluation(episodes=0).debugging(seed=0)
    config.environment("batched/ising", env_config={"size": width, "height": height})
    return config.training(steps=steps, **settings).env_runners(envs=4).build_algo()


def measure(case: str, agents: int) -> tuple[float, float]:
    """Microseconds per agent-step, and the peak in MiB above what libraries and Ray take."""
    tiny = built(case, 3, 3, 256)  # loads all that is loaded on first use
    while not tiny.train()["done"]:
        pass
    idle = status_mib("VmRSS")
    algorithm = built(case, *LATTICES[agents], STEPS)
    first, began = algorithm.train()["env_steps"], time.perf_counter()
    while not (result := algorithm.train())["done"]:
        pass
    seconds = time.perf_counter() - began
    return 1e6 * seconds / ((result["env_steps"] - first) * agents), status_mib("VmHWM") - idle


def main() -> None:
    table = Table("Case", "Agents", "µs per agent-step", "MiB", "Growth over linear: time, memory")
    for case in CASES:
        before = None
        for agents in LATTICES:
            command = [sys.executable, __file__, case, str(agents)]
            output = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
            micros, mib = json.loads(output.splitlines()[-1])
            growth = [micros / before[0], mib / agents / before[1]] if before else []
            shown = ", ".join(f"{each:.2f}" for each in growth)
            met = max(growth) <= ALLOWANCE if growth else None
            table.add(case, f"{agents:,}", f"{micros:.2f}", f"{mib:.0f}", shown, met=met)
            before = micros, mib / agents
    table.exit()


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], int(sys.argv[2]))))
    else:
        main()
