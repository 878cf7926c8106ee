"""Write a summary of each job that ends, fit for a mail. It needs only paho-mqtt, not drmon.

    python end_of_job_mail.py BROKER_HOST BROKER_PORT FOLDER
    python end_of_job_mail.py HOST 8884 FOLDER --ca-file ca.pem --login USER PASSWORD_FILE

Each summary is a file in FOLDER, ready for `sendmail -t <FILE`. An event may come twice, so an end
whose file exists is skipped. Jobs that ended over 10 minutes before this starts are missed.
"""

import argparse
import json
from email.message import EmailMessage
from pathlib import Path
from urllib.parse import quote

import paho.mqtt.subscribe

LIMITS = {"wallclockLimit": "s", "cpuLimit": "s", "memoryLimit": "bytes"}
USAGE = {"wallclockTime": "s", "cpuTime": "s", "peakMemory": "bytes"}
IF_ANY = ("suspendedTime", "slotTime", "gpuTime")


def text(value):
    return (
        "unknown" if value is None else "".join(c if c.isprintable() else "?" for c in str(value))
    )


def amount(value, unit, bound=""):
    return "unknown" if value is None else f"{bound}{int(value)} {unit}"


def out_of_memory(step):
    return step["cause"] == "MEMORY_LIMIT" or step["oomKills"]


def step_name(step):
    return text(step["stepId"] + (f" ({step['name']})" if step["name"] else ""))


def pairs(values):
    if values is None:
        return "unknown"
    return text(" ".join(f"{key}={value}" for key, value in values.items()) or "none")


def job_name(job):
    """Slurm's last task runs under its array's id, which stands for the whole array."""
    last_task = job["jobId"] == job["arrayJobId"] and job["arrayTaskId"] is not None
    return f"{job['jobId']}_{job['arrayTaskId']}" if last_task else job["jobId"]


def array_lines(array):
    bound = "at least " if "size" in array["floors"] else ""
    return [
        f"Tasks:         {bound}{array['size']}, {pairs(array['counts'])}",
        f"Failed:        {array['failedTaskIds'] or 'none known'}",
        f"Never started: {array['neverStartedCount']} ({array['neverStartedTaskIds'] or '-'})",
    ]


def job_lines(job):
    lines = [
        f"Job:         {text(job_name(job))} ({text(job['jobName'])})",
        f"Outcome:     {job['jobState']} {text(job['jobSubState'] or '')}",
        f"Exit status: {text(job['exitStatus'])}",
        f"Submitted:   {pairs((job['submitted'] or {}).get('hard'))}",
        f"Last asked:  {pairs((job['current'] or {}).get('hard'))}",
        f"Context:     {pairs(job['context'])}",
    ]
    if job["failedStepCount"]:
        named = ", ".join(map(step_name, job["failedSteps"]))
        lines.append(f"Failed steps ({job['failedStepCount']}): {named}")
    for key, unit in LIMITS.items():
        first, last = ((job[when] or {}).get(key) for when in ("submitted", "current"))
        if first is not None or last is not None:
            lines.append(f"{key}: submitted {amount(first, unit)}, last {amount(last, unit)}")
    for key, unit in USAGE.items():
        bound = "at least " if key in job["floors"] else ""
        lines.append(f"{key}: {amount(job[key], unit, bound)}")
    lines += [f"{key}: {amount(job[key], 's')}" for key in IF_ANY if job[key]]
    return lines


def summary(job):
    killed = [step for step in job["failedSteps"] if out_of_memory(step)]
    lines = [f"Step {step_name(step)} was killed for lack of memory." for step in killed]
    lines += array_lines(job["array"]) if job["array"] else job_lines(job)
    what = f"{'Array' if job['array'] else 'Job'} {job_name(job)}"
    mail = EmailMessage()
    mail["To"] = text(job["jobOwner"])
    mail["Subject"] = text(f"{what} {job['jobState']}{', out of memory' * bool(killed)}")
    mail.set_content("\n".join(lines))
    return mail.as_bytes()


def on_message(client, folder, message):
    # An empty payload only clears the topic.
    job = json.loads(message.payload)["job"] if message.payload else None
    ended = job and job["jobState"] in ("DONE", "FAILED", "UNDETERMINED")
    if ended and (job["array"] is None or job["array"]["ended"]):
        # A late record can settle an UNDETERMINED job, which is worth a second mail.
        path = folder / f"{quote(job['jobUid'], safe='')}-{job['jobState']}.eml"
        if not path.exists():
            path.with_suffix(".new").write_bytes(summary(job))
            path.with_suffix(".new").rename(path)


parser = argparse.ArgumentParser()
parser.add_argument("host")
parser.add_argument("port", type=int)
parser.add_argument("folder", type=Path)
parser.add_argument("--ca-file", help="use TLS, and trust this CA")
parser.add_argument("--login", nargs=2, metavar=("USER", "PASSWORD_FILE"))
args = parser.parse_args()
args.folder.mkdir(parents=True, exist_ok=True)
login = args.login and {
    "username": args.login[0],
    "password": Path(args.login[1]).read_text().strip(),
}
paho.mqtt.subscribe.callback(
    on_message,
    "drmon/v1/+/jobs/+/+/state",
    qos=1,
    userdata=args.folder,
    hostname=args.host,
    port=args.port,
    auth=login,
    tls=args.ca_file and {"ca_certs": args.ca_file},
)
