"""The file cleaner's queries: which files are old, and which are still needed."""

from sqlalchemy import Connection, Text, func, select, type_coerce

from fairgpu.store.schema import arrays, attempts, contexts, jobs, past_contexts


def snapshots_in_use(db: Connection) -> set[tuple[str, str]]:
    """Each one's user and digest. A context lasts as long as an unfinished job needs it."""
    query = select(jobs.c.owner, contexts.c.context).join_from(contexts, jobs, jobs.c.id == contexts.c.job)
    rows = db.execute(query.where(type_coerce(contexts.c.context, Text).contains('"snapshot":"')))
    return {(user, context["snapshot"]) for user, context in rows if context.get("snapshot")}


def folders_to_run_in(db: Connection, part: str) -> set[str]:
    """The folders with that text in their paths in which an unfinished job runs, or a resubmitted one would."""
    folders: set[str] = set()
    for table in (contexts, past_contexts):
        query = select(table.c.context).where(type_coerce(table.c.context, Text).contains(part))
        folders.update(context["cwd"] for context in db.scalars(query) if part in (context["cwd"] or ""))
    return folders


def depended_on(db: Connection) -> set[int]:
    """The jobs that an unfinished one names in `--after`. One task stands for all of its array."""
    lists = db.scalars(select(jobs.c.after).where(jobs.c.ended.is_(None), jobs.c.after.is_not(None)).distinct())
    named = {int(text.rpartition(":")[2].partition("_")[0]) for after in lists for text in after}
    sizes = db.execute(select(arrays.c.id, arrays.c.size)) if named else ()
    return named | {task for id, size in sizes if id in named for task in range(id + 1, id + size + 1)}


def continued(db: Connection, until: int, needed: set[int]) -> set[int]:
    """The jobs whose folders went to a resubmitted one that is needed, or had not ended by then."""
    rows = db.execute(select(jobs.c.id, jobs.c.ended, jobs.c.first_job).where(jobs.c.first_job.is_not(None)))
    return {first for id, ended, first in rows if ended is None or ended > until or id in needed}


def ended_between(db: Connection, since: int, until: int) -> list[tuple[int, str, int]]:
    """The id, user and number of attempts of each job that ran, and ended in that time."""
    query = select(jobs.c.id, jobs.c.owner, func.count()).join_from(jobs, attempts, jobs.c.id == attempts.c.job)
    query = query.where(jobs.c.ended > since, jobs.c.ended <= until).group_by(jobs.c.id, jobs.c.owner)
    return [(id, user, count) for id, user, count in db.execute(query.order_by(jobs.c.id))]
