"""Output of the versions that no lab runs. It is made up, in the layouts that they print."""

import json

T = 1_700_000_000
ISO = "2023-11-14T22:13:20"
UNIVA_MORE = ":NONE:eve@login1:9000000:8000000:login1:/home/eve:qsub -t 1-4\ufffd1 a.sh:61.2:88:0,4"


def tags(**fields):
    return "".join(f"<{tag}>{text}</{tag}>" for tag, text in fields.items())


def colons(ticks=1, category="-l h_rt=600", more=""):
    times = ":".join(str(stamp * ticks) for stamp in (T, T + 5, T + 65))
    usage = "60:40.0:2.5:2048" + ":0" * 14
    return (
        f"long.q:n1:staff:eve:fit:41:sge:0:{times}:0:3:{usage}:NONE:physics:smp:4:2:42.5:1.0:0.1:"
        f"{category}:0.000:NONE:7000000:6:0{more}"
    )


def json_line(group="eusage", **changes):
    record = {
        "job_number": 41,
        "task_number": 2,
        "submission_time": T * 10**6,
        "start_time": (T + 5) * 10**6,
        "end_time": (T + 65) * 10**6,
        "owner": "eve",
        "account": "sge",
        "qname": "long.q",
        "hostname": "n1",
        "granted_pe": "smp",
        "slots": 4,
        "arid": 6,
        "job_name": "fit",
        "category": "-l h_rt=600",
        "failed": 0,
        "exit_status": 3,
        "usage": {
            "rusage": {"ru_wallclock": 60, "ru_maxrss": 2048, "ru_utime": 40, "ru_stime": 2.5},
            group: {"wallclock": 61.2, "cpu": 42.5, "maxvmem": 7e6, "maxrss": 0.0},
            "site": {"cpu": 999},
        },
    }
    return json.dumps({key: value for key, value in (record | changes).items() if value != ""})


def item(**fields):
    return tags(element=tags(**fields))


def request(wrap, name, value):
    return wrap(CE_name=name, CE_valtype=3, CE_stringval=value)


def running(wrap, start, state=128):
    shares = wrap(JG_qname="a.q@n2", JG_qhostname="n2", JG_slots=3)
    shares += wrap(JG_qname="a.q@n1", JG_qhostname="n1", JG_slots=1)
    usage = wrap(UA_name="cpu", UA_value=7.5) + wrap(UA_name="rss", UA_value=4096)
    usage += wrap(UA_name="vmem", UA_value=8192)
    return wrap(
        JAT_task_number=1,
        JAT_status=128,
        JAT_state=state,
        JAT_start_time=start,
        JAT_granted_destin_identifier_list=shares,
        JAT_scaled_usage_list=usage,
    )


def univa_job(number):
    return tags(
        JB_job_number=number,
        JB_version=0,
        JB_submission_time=f"{T}000",
        JB_execution_time=f"{T + 1}000",
        JB_priority=0,
        JB_is_array="false",
        JB_hard_resource_list=request(tags, "h_rt", 600) + request(tags, "h_cpu", 50),
        JB_pe_range=tags(RN_min=4, RN_max=4, RN_step=1),
        JB_ja_tasks=running(tags, f"{T + 5}000"),
        JB_context=item(VA_variable="k", VA_value="v"),
    )


def ocs_job(number, **changes):
    whole = request(tags, "h_rt", 600), request(tags, "h_cpu", 50)
    sets = item(
        JRS_scope=0, JRS_hard_resource_list="".join(tags(qstat_l_requests=r) for r in whole)
    )
    sets += item(JRS_scope=1, JRS_hard_resource_list=request(item, "s_rt", 9))
    fields = {
        "JB_job_number": number,
        "JB_version": 0,
        "JB_submission_time": f"{ISO}.000000",
        "JB_execution_time": "2023-11-14T22:13:21.000000",
        "JB_priority": 1024,
        "JB_request_set_list": sets,
        "JB_pe_range": item(RN_min=4, RN_max=4, RN_step=1),
        "JB_ja_tasks": running(item, "2023-11-14T22:13:25.000000"),
        "JB_context": item(VA_variable="k", VA_value="v"),
    }
    return item(**fields | changes)


def document(*jobs):
    return tags(detailed_job_info=tags(djob_info="".join(jobs)))
