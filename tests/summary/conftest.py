import sys
from pathlib import Path

# For summary_data, the benchmark's synthetic ledger generator.
sys.path.append(str(Path(__file__).resolve().parents[1] / "bench"))
