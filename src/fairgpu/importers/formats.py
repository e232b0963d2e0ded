"""Recognises a file's format from its contents, and calls the reader for that format."""

import re
from collections.abc import Mapping

from fairgpu.errors import BadInput
from fairgpu.files import read_table_text
from fairgpu.importers import job_csv, node_lists, sacct, slurm_accounts
from fairgpu.importers.hadoop import read_hadoop
from fairgpu.importers.printed_table import PrintedTable
from fairgpu.importers.records import Choices, Contents, Source
from fairgpu.importers.sacct_json import read_sacct_json
from fairgpu.tables.table import Table, column_name

MAX_BYTES = 1 << 30
HEAD = 1 << 16  # A format is recognised from this many characters at the start of the file.


def _names(*fields: Mapping[str, list[str]]) -> set[str]:
    return {column_name(name) for each in fields for names in each.values() for name in names}


def _job_names(*fields: str) -> set[str]:
    return _names({field: job_csv.FIELDS[field] for field in fields})


_SACCT_ONLY = {"exitcode", "alloccpus", "allocgres", "reqgres", "jobname", "jobidraw", "partition", "qos"}
_SHARES = {"share", "shares", "rawshares", "fairshare"}
_GPUS = _job_names("gpus", "gpus_per_node", "gpu_fraction")
_TIMES = ("submit", "start", "end", "duration")
_JOBS = _names(job_csv.FIELDS)
_KNOWN = _names(sacct.FIELDS, slurm_accounts.FIELDS, node_lists.FIELDS) | _JOBS | _SACCT_ONLY | _SHARES


def read_source(source: Source, choices: Choices) -> Contents:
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
    if node_lists.NODE_NAME.search(head):
        source.format = "Slurm nodes"
        return node_lists.read_scontrol(source, text)
    if node_lists.is_bare_list(head if head == text else head.rpartition("\n")[0]):
        source.format = "list of nodes"
        return node_lists.read_bare_list(source, text)
    return _read_table(source, text, choices)


def _lists_nodes(names: set[str], chosen: Mapping[str, str]) -> bool:
    """A table of nodes has no times of jobs. In sinfo, TIMESTAMP and USER are about a node's drain."""
    fields = {field for field, heading in chosen.items() if column_name(heading) in names}
    if fields & {*_TIMES, "user"} or names & (_job_names("id", *_TIMES) - {"id", "timestamp"}):
        return False
    if "gres" in names or names & {"nodelist", "hostnames"}:
        return True
    if names & set(map(column_name, node_lists.HOSTS)):
        return "user" not in names
    has = fields | {field for field, usual in node_lists.FIELDS.items() if names & set(map(column_name, usual))}
    of_jobs = names & _job_names("user", "budget", "submit", "id")
    return bool(has & {"id", "nodes"} and has & {"gpus", "gpus_per_node"} and not of_jobs)


def _read_table(source: Source, text: str, choices: Choices) -> Contents:
    chosen = choices.columns
    named = set(map(column_name, chosen.values()))
    table = PrintedTable(source.path, text, _KNOWN | named)
    source.headings = table.headings
    names = set(map(column_name, table.headings))
    gpus = _GPUS | {column_name(heading) for field, heading in chosen.items() if field.startswith("gpu")}
    counts_gpus = bool(names & gpus) and "alloctres" not in names
    if len(names & (_KNOWN | named)) < 3 and (
        lines := re.findall(r"^[0-9][^,=\n]*[,=].*=.*", text[:HEAD], re.MULTILINE)
    ):
        source.format = "sacct table"
        delimiter = re.match(r"[\w.+]+(?:\[.*?\])?(\W+)", lines[0])
        sacct.name_columns(source, table, delimiter[1] if delimiter else "|", lines[:-1] or lines)
        source.headings = table.headings
        return sacct.read_sacct(source, table, chosen)
    like_sacct = "jobid" in names and names & _SACCT_ONLY and not names & {"gpu", *_job_names("tres")}
    if not counts_gpus and (names & {"alloctres", "reqtres"} or like_sacct):
        source.format = "sacct table"
        return sacct.read_sacct(source, table, chosen)
    if not counts_gpus and "account" in names and names & _SHARES:
        source.format = "Slurm accounts"
        return slurm_accounts.read_account_table(source, table)
    if _lists_nodes(names, chosen):
        source.format = "Slurm nodes" if "gres" in names else "list of nodes"
        return node_lists.read_node_table(source, table, chosen)
    if len(names & (_JOBS | named)) < 2 and not chosen:
        raise BadInput(
            f"{source.path} is not in a format that can be imported: sacct output, accounts from sacctmgr or sshare, "
            "a list of nodes, or fair-scheduler.xml. If it is a table of jobs, name its columns as in "
            f"--column gpus=HEADER. {sacct.ADVICE}"
        )
    source.format = "table of jobs"
    jobs = Table(source.path, text, _JOBS | named) if table.is_csv else table
    return job_csv.read_job_csv(source, jobs, choices)
