"""What the cleaner asks."""

from sqlalchemy import Connection, Text, func, select, type_coerce

from fairgpu.store.schema import attempts, contexts, jobs


def snapshots_in_use(db: Connection) -> set[tuple[str, str]]:
    """Each one's user and digest. A context lasts as long as an unfinished job needs it."""
    query = select(jobs.c.owner, contexts.c.context).join_from(contexts, jobs, jobs.c.id == contexts.c.job)
    rows = db.execute(query.where(type_coerce(contexts.c.context, Text).contains('"snapshot":"')))
    return {(user, context["snapshot"]) for user, context in rows if context.get("snapshot")}


def ended_between(db: Connection, since: int, until: int) -> list[tuple[int, str, int]]:
    """The id, user and number of attempts of each job that ran, and ended in that time."""
    query = select(jobs.c.id, jobs.c.owner, func.count()).join_from(jobs, attempts, jobs.c.id == attempts.c.job)
    query = query.where(jobs.c.ended > since, jobs.c.ended <= until).group_by(jobs.c.id, jobs.c.owner)
    return [(id, user, count) for id, user, count in db.execute(query.order_by(jobs.c.id))]
