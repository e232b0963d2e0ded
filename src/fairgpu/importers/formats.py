"""Recognises a file's format from its contents, and calls the reader for that format."""

import re
from collections.abc import Mapping

from fairgpu.errors import BadInput
from fairgpu.files import read_table_text
from fairgpu.importers import job_csv, sacct, slurm_accounts, slurm_nodes
from fairgpu.importers.hadoop import read_hadoop
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import Contents, Source
from fairgpu.importers.sacct_json import read_sacct_json
from fairgpu.tables.table import Table, column_name

MAX_BYTES = 1 << 30
HEAD = 1 << 16  # A format is recognised from this many characters at the start of the file.


def _names(*fields: Mapping[str, list[str]]) -> set[str]:
    return {column_name(name) for each in fields for names in each.values() for name in names}


_SACCT_ONLY = {"exitcode", "alloccpus", "allocgres", "reqgres", "jobname", "jobidraw", "partition", "qos"}
_SHARES = {"share", "shares", "rawshares", "fairshare"}
_GPUS = _names({field: job_csv.FIELDS[field] for field in ("gpus", "gpus_per_node")})
_JOBS = _names(job_csv.FIELDS)
_KNOWN = _names(sacct.FIELDS, slurm_accounts.FIELDS, slurm_nodes.FIELDS) | _JOBS | _SACCT_ONLY | _SHARES


def read_source(source: Source, chosen: Mapping[str, str]) -> Contents:
    """`chosen` gives the headings that the user named for the fields of a table of jobs."""
    text = read_table_text(source.path, MAX_BYTES)
    head = text[:HEAD]
    if not head.strip():
        raise BadInput(f"{source.path} is empty. {sacct.ADVICE}")
    if re.match(r"\s*<[?!\w]", head):
        source.format = "Hadoop queues"
        return read_hadoop(source, text)
    if re.match(r'(\s*\[|([^{\n]*\n){0,5})\s*\{\s*["}]', head):
        source.format = "sacct JSON"
        return read_sacct_json(source, text)
    if re.search(r"^[ \t]*(Cluster|Parent) +- ", head, re.IGNORECASE | re.MULTILINE):
        source.format = "Slurm accounts"
        return slurm_accounts.read_dump(source, text)
    if slurm_nodes.NODE_NAME.search(head):
        source.format = "Slurm nodes"
        return slurm_nodes.read_scontrol(source, text)
    return _read_table(source, text, chosen)


def _read_table(source: Source, text: str, chosen: Mapping[str, str]) -> Contents:
    named = set(map(column_name, chosen.values()))
    table = PrintedTable(source.path, text, _KNOWN | named)
    names = set(map(column_name, table.headings))
    gpus = _GPUS | {column_name(heading) for field, heading in chosen.items() if field.startswith("gpus")}
    counts_gpus = bool(names & gpus) and "alloctres" not in names
    if len(names & (_KNOWN | named)) < 3 and (
        lines := re.findall(r"^[0-9][^,=\n]*[,=].*=.*", text[:HEAD], re.MULTILINE)
    ):
        source.format = "sacct table"
        delimiter = re.match(r"[\w.+]+(?:\[.*?\])?(\W+)", lines[0])
        sacct.name_columns(source, table, delimiter[1] if delimiter else "|", lines[:-1] or lines)
        return sacct.read_sacct(source, table, chosen)
    if not counts_gpus and (names & {"alloctres", "reqtres"} or ("jobid" in names and names & _SACCT_ONLY)):
        source.format = "sacct table"
        return sacct.read_sacct(source, table, chosen)
    if not counts_gpus and "account" in names and names & _SHARES:
        source.format = "Slurm accounts"
        return slurm_accounts.read_account_table(source, table)
    if not counts_gpus and names & {"nodelist", "hostnames", "gres"} and not names & {"jobid", "id", "user"}:
        source.format = "Slurm nodes"
        return slurm_nodes.read_sinfo(source, table)
    if len(names & (_JOBS | named)) < 2 and not chosen:
        raise BadInput(
            f"{source.path} is not in a format that can be imported: sacct output, accounts from sacctmgr or sshare, "
            "nodes from scontrol or sinfo, or fair-scheduler.xml. If it is a table of jobs, name its columns as in "
            f"--column gpus=HEADER. {sacct.ADVICE}"
        )
    source.format = "table of jobs"
    jobs = Table(source.path, text, _JOBS | named) if table.is_csv else table
    return job_csv.read_job_csv(source, jobs, chosen)
