"""HTCondor's words, for text that people read."""

from drmon_schemas.wording import Wording

#: HTCondor reruns a job by itself after a machine's failure, and `queue` takes no list of ProcIds.
WORDING = Wording(
    queue="schedd",
    slot="CPU",
    host="machine",
    task_separator=".",
    cpus_option="request_cpus",
    gpus_option="request_gpus",
    # The starter sets this to the CPUs of the job's slot.
    cpus_variable="$OMP_NUM_THREADS",
    exclude='requirements = Machine =!= "{}"',
)
