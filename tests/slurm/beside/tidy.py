"""Makes the job's scratch folder, and removes it."""

import os
import shutil
from pathlib import Path

work = Path("scratch", os.environ.get("SLURM_JOB_ID", ""))
work.mkdir(exist_ok=True)
shutil.rmtree(work)
