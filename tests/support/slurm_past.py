"""Gives a test's own Slurm some weeks of history, by writing rows into its database."""

import heapq
import random
import time

HOUR, DAY = 3600, 86400
FIRST_ID = 100_000
# Each has a user, an account, jobs a day, their GPUs, and their usual hours.
HABITS = (("ada", "vision", 3, (1, 2, 4), 7), ("cy", "vision", 6, (1,), 0.5), ("bo", "language", 2, (4,), 11))


def write_past(slurm, days):
    """Jobs start in order of arrival. Return them as (id, user, gpus, start, end, is idle)."""

    def sql(text):
        return slurm.out(
            "root", f"mariadb --no-defaults -S {slurm.conf.parent}/run/db.sock -N slurm_acct_db", input=text
        )

    dice, now = random.Random(1), int(time.time())
    sql("insert ignore into tres_table (creation_time, type, name) values (1, 'gres', 'gpuutil')")  # 24.11 has it.
    gpu, busy = (sql(f"select id from tres_table where type='gres' and name='{name}'") for name in ("gpu", "gpuutil"))
    associations = {
        tuple(row.split()[1:]): row.split()[0]
        for row in sql("select id_assoc, user, acct from demo_assoc_table").splitlines()
    }
    uids = {user: slurm.out("root", f"id -u {user}") for user, *_ in HABITS}
    wishes = sorted(
        (
            now - dice.randrange(2 * DAY, days * DAY),
            user,
            account,
            dice.choice(sizes),
            int(dice.uniform(0.2, 1.8) * hours * HOUR),
        )
        for user, account, daily, sizes, hours in HABITS
        for _ in range(daily * (days - 2))
    )
    free, last, jobs, rows, steps = {"node1": [0] * 4, "node2": [0] * 4}, 0, [], [], []
    for id, (submit, user, account, gpus, length) in enumerate(wishes, FIRST_ID):
        node = min(free, key=lambda name: heapq.nsmallest(gpus, free[name])[-1])
        free[node].sort()
        start = last = max(submit, last, free[node][gpus - 1])
        if (end := start + length) > now - HOUR:
            break
        free[node][:gpus] = [end] * gpus
        is_idle, tres = user == "ada" and id % 7 == 0, f"1=2,2=2000,4=1,{gpu}={gpus}"
        usage = f"1={(3 if is_idle else length) * 1000},{busy}={0 if is_idle else 90}"
        jobs.append((id, user, gpus, start, end, is_idle))
        name, limit = "notebook" if is_idle else "train", max(length * 3 // 120, 1)
        rows.append(
            (
                id,
                id,
                int(associations[user, account]),
                int(uids[user]),
                account,
                name,
                "h100",
                node,
                1,
                2,
                3,
                limit,
                submit,
                submit,
                start,
                end,
                tres,
                tres,
            )
        )
        steps.append((id, -5, "batch", node, 1, 1, 3, start, end, tres, usage, usage))
    sql(f"""
        set sql_mode='';
        insert into demo_job_table (job_db_inx, id_job, id_assoc, id_user, account, job_name, `partition`, nodelist,
            nodes_alloc, cpus_req, state, timelimit, time_submit, time_eligible, time_start, time_end, tres_req,
            tres_alloc) values {",".join(map(repr, rows))};
        update demo_job_table set het_job_offset=4294967294 where id_job >= {FIRST_ID};
        insert into demo_step_table (job_db_inx, id_step, step_name, nodelist, nodes_alloc, task_cnt, state, time_start,
            time_end, tres_alloc, tres_usage_in_tot, tres_usage_in_max) values {",".join(map(repr, steps))}
    """)
    return jobs
