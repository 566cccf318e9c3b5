from pathlib import Path

ROOT = Path(__file__).parents[2]
EXPERIMENTS = ROOT / "experiments"
SHIPPED = sorted(file for file in EXPERIMENTS.rglob("*.yaml") if not file.is_symlink())
SAMPLES = ROOT / "tests" / "samples"
ENVS = ROOT / "tests" / "support" / "envs.py"
