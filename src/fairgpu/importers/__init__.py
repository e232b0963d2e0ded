"""Turns another scheduler's history into a scenario. Start reading at importing.py, and then records.py.

formats.py recognises each file and hands it to a reader: sacct.py, sacct_json.py, job_csv.py, slurm_accounts.py,
slurm_nodes.py or hadoop.py. From their records, jobs.py, cluster.py and budgets.py each make one part of the scenario,
and assemble.py joins the parts.
"""

from fairgpu.importers.importing import Imported, import_files

__all__ = ["Imported", "import_files"]
