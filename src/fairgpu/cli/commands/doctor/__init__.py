"""`fairgpu doctor`. checks.py lists the checks, installation.py has what they share, and the rest hold them."""

from pathlib import Path

import click

from fairgpu.cli.params import json_option
from fairgpu.cli.text import paragraph, print_json, say, wants_json
from fairgpu.units import count

FILE = click.Path(path_type=Path, readable=False)


@click.command()
@click.option("--multi-user", is_flag=True, help="Check for `serve --multi-user`, before its first start.")
@click.option("--slurm", is_flag=True, help="Check for `serve --slurm`, before its first start.")
@click.option("--config", type=FILE, metavar="FILE", help="Default: the file that the running server uses.")
@click.option("--kubeconfig", type=FILE, metavar="FILE", help="Default: the file that the running server uses.")
@json_option
def doctor(multi_user: bool, slurm: bool, config: Path | None, kubeconfig: Path | None) -> None:
    """Check an installation, and say how to fix it.

    It needs no server, changes nothing, and exits with 1 if it finds a problem. Run as root or as the server's user, it
    checks more. On Kubernetes it runs a tiny spare job on a free GPU, to prove that jobs can see theirs.

    \b
    Examples:
      fairgpu doctor
      sudo fairgpu doctor --multi-user --config /etc/fairgpu.yaml
    """
    from fairgpu.cli.commands.doctor.checks import examine
    from fairgpu.cli.commands.doctor.installation import Installation

    findings = examine(Installation(multi_user, config, kubeconfig, slurm))
    problems, warnings = (sum(found.status == status for found in findings) for status in ("problem", "warning"))
    if wants_json():
        print_json([found._asdict() for found in findings])
    else:
        for found in findings:
            paragraph(found.message, lead=f"{found.status:9}{found.check:12}")
            if found.remedy:
                paragraph(found.remedy, lead="To fix: ".rjust(21 + 8))
        summary = f"{count(problems, 'problem')}, {count(warnings, 'warning')}."
        say()
        say(summary, "red" if problems else "yellow" if warnings else "green")
    click.get_current_context().exit(1 if problems else 0)
