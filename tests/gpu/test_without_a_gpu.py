import subprocess
import sys
from pathlib import Path


def test_the_checks_fail_and_do_not_skip(tmp_path):
    script = Path(__file__).with_name("check_gpu.py")
    done = subprocess.run([sys.executable, script], env={"PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.startswith("These checks need an NVIDIA GPU")
