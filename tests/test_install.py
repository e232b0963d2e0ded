"""The wheel, installed with only the dependencies that it declares. This needs a package index."""

import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def python(*arguments):
    result = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


def image_context(folder):
    """Only what .dockerignore lets into the image's build."""
    folder.mkdir()
    for name in re.findall(r"(?m)^!(.+)", (ROOT / ".dockerignore").read_text()):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, folder)
    return folder


def test_an_installed_wheel_runs_a_command_under_a_budget(serve, tmp_path):
    venv = tmp_path / "venv"
    python("pip", "wheel", "--no-deps", "--wheel-dir", tmp_path / "dist", image_context(tmp_path / "context"))
    python("venv", "--without-pip", venv)
    (wheel,) = tmp_path.glob("dist/fairgpu-*.whl")
    files = (path for path in (ROOT / "src/fairgpu").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as packed:
        assert {str(path.relative_to(ROOT / "src")) for path in files} <= set(packed.namelist())
    python("pip", "--python", venv / "bin/python", "install", "--no-compile", "-c", ROOT / "constraints.txt", wheel)

    server = serve("budgets: {vision: {share: 1}}", program=[venv / "bin/fairgpu"])
    result = server.cli("run", "--budget", "vision", "--gpus", "2", "sh", "-c", "echo on $CUDA_VISIBLE_DEVICES; exit 7")
    assert (result.returncode, result.stdout) == (7, "on 0,1\n"), result.stderr
    assert "vision" in server.cli("budget", "list").stdout
    assert server.client().budgets()[0]["pools"][0]["used_gpu_hours"] > 0
