"""What users do with jobs, and what they are told of them. Read submitting.py first.

submitting.py    checks a submission, and queues it
dependencies.py  works out what its --after options wait for
dry_run.py       tells what would become of a submission
resubmitting.py  finds what an ended job asked for, and whose folders its successor gets
changing.py      cancels, holds, releases and updates
job_views.py     a job as the API shows it, with reasons.py for the line that says why it waits or was stopped
brief.py         a long queue in few words, for a table
why.py           the long answer of `fairgpu why`, which ends with advice.py
"""

from fairgpu.controller.jobs.changing import cancel, hold, update
from fairgpu.controller.jobs.submitting import fit_to, submit

__all__ = ["cancel", "fit_to", "hold", "submit", "update"]
