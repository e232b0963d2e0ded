"""Importing takes most of a command's time, so what the busiest commands may import is listed here."""

import subprocess
import sys

REPORT = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); "
LIBRARIES = "import __future__, contextlib, gc, json, math, pwd, socket, typing"  # with all that these import
OURS = {
    "fairgpu",
    "fairgpu._version",
    "fairgpu.errors",
    "fairgpu.text",
    "fairgpu.units",
    "fairgpu.cli",
    "fairgpu.client",
}
OURS |= {f"fairgpu.cli.{name}" for name in ("describe", "job_files", "job_options", "params", "submitting", "text")}
OURS |= {
    f"fairgpu.client.{name}"
    for name in ("address", "arguments", "budgets", "client", "connection", "submitting", "transport", "watch")
}


def modules(server, code, *arguments):
    command = [sys.executable, "-c", REPORT + code, *arguments]
    output = subprocess.check_output(command, env=server.env, cwd=server.folder, text=True)
    return set(output.splitlines()[-1].split())


def test_a_submission_imports_only_what_it_needs(serve):
    server = serve()

    def loaded_by(command, *words):
        code = "from fairgpu.cli import main; main()"
        return modules(server, code, command, "--timeout=1h", "--gpus=2", *(words or ["true"]))

    assert loaded_by("submit") - modules(server, LIBRARIES) <= OURS
    shell = {"fairgpu.cli.job_files.expectations", "fairgpu.client.shell_syntax", "fairgpu.client.sources"}
    assert loaded_by("submit", "sh", "-c", "date >>log") - modules(server, f"{LIBRARIES}, shlex") <= OURS | shell
    following = {"fairgpu.cli.running", "fairgpu.cli.following", "fairgpu.client.reader"}
    assert loaded_by("run") - modules(server, f"{LIBRARIES}, signal, threading") <= OURS | following
    listing = {f"fairgpu.cli.{name}" for name in ("live_jobs", "job_row", "table")}
    libraries = modules(server, f"{LIBRARIES}, datetime, unicodedata")
    assert modules(server, "from fairgpu.cli import main; main()", "queue") - libraries <= OURS | listing
