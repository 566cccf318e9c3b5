from pathlib import Path

ROOT = Path(__file__).parents[2]
EXPERIMENTS = ROOT / "experiments"
SHIPPED = sorted(EXPERIMENTS.rglob("*.yaml"))
SAMPLES = ROOT / "tests" / "samples"
ENVS = ROOT / "tests" / "support" / "envs.py"
