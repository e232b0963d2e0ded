"""Says what Slurm's settings keep fairgpu from seeing."""

import os
import re
from collections.abc import Iterator, Mapping

from fairgpu.executors.slurm.history import has_database
from fairgpu.executors.slurm.queue import counts_gpus
from fairgpu.executors.slurm.status import private_data


def blind_spots(config: Mapping[str, str]) -> Iterator[str]:
    """Yield a sentence for each, with its remedy."""
    hidden = sorted(private_data(config.get("PrivateData", "")))
    slurm_user = re.search(r"\((\d+)\)", config.get("SlurmUser", ""))
    if hidden and os.geteuid() not in (0, slurm_user and int(slurm_user[1])):
        yield (
            f"Slurm's PrivateData hides other people's {', '.join(hidden)} from all but its operators, and fairgpu "
            "shows only what its user can see. Run it as SlurmUser, or give its user AdminLevel=Operator"
        )
    if has_database(config):
        if not counts_gpus(config):
            yield (
                "sacct has no GPU counts, so jobs that ended while fairgpu was not running are charged nothing. "
                "Add AccountingStorageTRES=gres/gpu to slurm.conf"
            )
    elif config.get("JobCompType") == "jobcomp/filetxt" and os.access(config.get("JobCompLoc", ""), os.R_OK):
        yield (
            "Slurm has no accounting database, so there is no past usage, and a job that starts and ends while fairgpu "
            "is not running is charged nothing"
        )
    else:
        yield (
            "Slurm has no accounting database and no readable log of completed jobs, so there is no past usage, and "
            "the ends of jobs are lost while fairgpu is not running. Set JobCompType=jobcomp/filetxt in slurm.conf"
        )
