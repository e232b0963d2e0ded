"""Other clusters' traces: parts of GPUs, jobs at the edges of the history, and Slurm's own job table."""

import pytest

from fairgpu.errors import BadInput
from fairgpu.importers import records
from fairgpu.units import HOUR

SPANS = "id,user,gpus,submit,start,end\n"
STATES = "id,gpus,state,submit,start,end\n1,1,Succeeded,0,0,3600\n"
PODS = "name,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time\n"
DATABASE = "id_job,id_user,nodes_alloc,nodelist,partition,timelimit,time_submit,time_start,time_end,tres_alloc\n"


def sizes(result):
    return [(job.nodes, job.gpus) for job in result.jobs.values()]


def database(*tres):
    return DATABASE + "".join(
        f'{i},7,1,n1,normal,120,1610000000,1610000060,1610003660,"{each}"\n' for i, each in enumerate(tres, 1)
    )


def test_fractions_stay_fractions(read):
    result = read("id,user,submit,duration,gpus\n1,ada,0,3600,1\n2,ada,0,3600,2\n3,bo,0,3600,0.5\n")
    assert (sizes(result), result.gpu_hours) == ([(1, 1), (1, 2), (1, 0.5)], 3.5)
    assert (result.skipped, result.adjusted) == ({}, {})


@pytest.mark.parametrize(
    ("cell", "gpus", "hours"),
    [("0,07", 0.07, 0.07), ("250m", 0.25, 0.25), ("50%", 0.5, 0.5), ("0,1250", 0.13, 0.125), ("1,5", 2, 1.5)],
)
def test_an_amount_that_no_job_can_have_is_rounded_up_and_keeps_its_hours(read, cell, gpus, hours):
    result = read(f"id;submit;duration;gpus\n1;0;3600;{cell}\n")
    assert (sizes(result), result.gpu_hours) == ([(1, gpus)], hours)
    assert result.adjusted == ({} if gpus == hours else {records.ROUNDED: hours})


def test_thousandths(read):
    result = read(PODS + "a,1,1000,0,3600,0\nb,1,250,0,3600,0\n")
    assert (list(result.jobs), result.gpu_hours) == (["a", "b"], 1.25)
    rows = "a,8,1000,0,3600,0\nb,2,2000,0,3600,0\nc,0,0,0,3600,0\nd,1,0,0,3600,0\n"
    assert sizes(read(PODS + rows)) == [(1, 8), (1, 2), (1, 1)]
    assert read(PODS + "b,1,250,0,3600,0\n", columns={"gpus": "gpu_milli"}).gpu_hours == 0.25
    assert read("submit,duration,gpu_milli\n0,3600,250\n").gpu_hours == 0.25


def test_requests_are_for_each_worker(read):
    text = "job_name,organization,gpu_model,gpu_request,worker_num,submit_time,duration\n7,13,A10,2,16,0,3600\n"
    job = read(text).jobs["7"]
    assert (job.budget, job.pool, job.nodes, job.gpus) == ("13", "a10", 16, 2)
    tasks = "job_name,task_name,inst_num,start_time,end_time,plan_gpu\n"
    result = read(tasks + "j,a,4,0,3600,50.0\nj,b,4,0,3600,50.0\nj,ps,1,0,3600,\n")
    assert (len(result.jobs), result.gpu_hours, result.skipped) == (2, 4, {records.NO_GPUS: [4]})


def test_a_job_that_was_already_running_counts_from_the_beginning(read):
    result = read(SPANS + "1,ada,1,,,36000\n2,bo,1,0,0,3600\n")
    assert (len(result.jobs), result.gpu_hours, result.adjusted) == (2, 11, {records.EARLY: 10})
    dated = SPANS + "1,ada,1,,,2026-03-01 12:00\n2,bo,1,2026-03-01 10:00,2026-03-01 10:00,2026-03-01 11:00\n"
    assert read(dated).gpu_hours == 3
    assert read(SPANS + "1,ada,1,-7200,-3600,3600\n").gpu_hours == 2


def test_an_unfinished_job_counts_until_the_last_time_in_any_row(read):
    header = "instance_sn,app_name,gpu_request,creation_time,scheduled_time,deletion_time\n"
    result = read(header + "a,x,1,NaN,NaN,NaN\nb,x,2,3600.0,3600.0,\ncpu,y,0,0,0,10800\nTotal,,3,,,\n")
    assert {id: job.duration / HOUR for id, job in result.jobs.items()} == {"a": 3, "b": 2}
    assert result.adjusted == {records.EARLY: 3, records.UNFINISHED: 7}


def test_a_later_export_gives_the_end_of_an_unfinished_job(read):
    assert read(SPANS + "1,ada,1,0,0,\n", SPANS + "1,ada,1,0,0,3600\n2,bo,1,0,32400,36000\n").gpu_hours == 2


@pytest.mark.parametrize(
    ("row", "hours", "why"),
    [
        ("2,1,Pending,0,,7200", 1, records.NEVER_STARTED),
        ("2,1,,0,,7200", 1, records.ONLY_WAITED),
        ("2,1,Succeeded,0,,7200", 3, records.NO_START),
        ("2,1,Failed,0,0,", 1, records.NO_END),
        ("2,1,Running,0,0,-1", 2, records.UNFINISHED),
    ],
)
def test_the_state_says_what_a_blank_time_means(read, row, hours, why):
    result = read(STATES + row)
    assert (result.gpu_hours, [*result.skipped, *result.adjusted]) == (hours, [why])


def test_a_duration_that_contradicts_the_start_and_end_is_noticed(read):
    assert read("start,end,duration,gpus\n0,7200,1800,2\n").adjusted == {records.DISAGREES: 3}


def test_repeated_columns_matter_only_if_they_are_used_and_differ(read):
    assert read("id,gpus,submit,duration,note,note,gpus,queue,queue\n1,2,0,3600,a,b,2,x,y\n").gpu_hours == 2
    assert read("JobID|Start|End|AllocTRES|AllocTRES\n1|0|3600|gres/gpu=2|gres/gpu=2\n").gpu_hours == 2
    with pytest.raises(BadInput, match="two columns are called 'gpus', and they differ"):
        read("id,gpus,submit,duration,gpus\n1,2,0,3600,4\n")


def test_slurms_job_table(read):
    waiting = "3,7,0,,normal,4294967295,1610000000,0,0,\n"
    result = read(database("1=20,4=1,1002=2", "1=20,4=1") + waiting)
    assert (result.gpu_hours, result.jobs["1"].min_runtime, result.jobs["1"].user) == (2, 2 * HOUR, "7")
    assert result.skipped == {records.NO_GPUS: [3], records.NEVER_STARTED: [4]}
    assert result.adjusted == {records.GUESSED_TRES: 2}
    assert read(database("cpu=1,gres/gpu=3")).gpu_hours == 3


def test_tres_ids_that_leave_a_doubt_must_be_named(read):
    several = database("4=1,1001=2,1002=2", "4=2,1002=4,1003=900")
    for text, ids in [(several, []), (several, [1009]), (database("4=1,1003=900"), [])]:
        with pytest.raises(BadInput, match=r"1003 \(up to .* --gpu-tres"):
            read(text, gpu_tres=ids)
    result = read(several, gpu_tres=[1001, 1002])
    assert (sizes(result), result.adjusted) == ([(1, 2), (2, 2)], {})


@pytest.mark.parametrize(
    ("row", "share"),
    [
        ("4,8,0,3600", 8 / 11),  # too large
        ("4,2,soon,54000", 30 / 33),
        ("4,many,0,3600", 1 / 4),
        ("4,,0,3600", 1 / 4),
        ("4,0,0,3600", 0),
        ("3,1,0,3600", 0),
        ("Total,9,0,10800", 0),
        (",cards,s,s", 0),
    ],
)
def test_lost_work_is_counted_in_hours_or_else_in_rows(read, row, share):
    text = "id,gpus,submit,duration\n1,1,0,3600\n2,1,0,3600\n3,1,0,3600\n" + row
    assert read(text, nodes=1, gpus_per_node=4).losses.share == pytest.approx(share, abs=1e-6)


def test_jobs_whose_gpus_sacct_does_not_count_are_not_taken_for_idle(read):
    rows = "1|0|3600|gres/gpu=2\n2|0|3600|gres/shard=2\n3|0|3600|\n4|9|9|\n"
    result = read("JobID|Start|End|AllocTRES\n" + rows)
    assert result.skipped == {records.SHARED: [3], records.UNCOUNTED: [4], records.NEVER_STARTED: [5]}
    assert result.losses.share == pytest.approx(2 / 3)


def test_work_outside_the_measured_period_is_counted(read):
    assert read("id,gpus,submit,duration\n1,2,0,3d\n").adjusted == {records.UNMEASURED: 96}
