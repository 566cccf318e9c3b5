from pathlib import Path

ROOT = Path(__file__).parents[2]
EXPERIMENTS = ROOT / "experiments"
SAMPLES = ROOT / "tests" / "samples"
ENVS = ROOT / "tests" / "support" / "envs.py"
