"""Slurm's words, for text that people read."""

from drmon_schemas.wording import Wording

WORDING = Wording(
    queue="partition",
    slot="CPU",
    host="node",
    cpus_option="--cpus-per-task",
    tasks_option="--ntasks",
    gpus_option="--gres=gpu",
    # SLURM_CPUS_PER_TASK is set only for a job that gave --cpus-per-task.
    cpus_variable="$SLURM_CPUS_ON_NODE",
    launcher="srun",
    one_host="--nodes=1",
    exclusive="--exclusive",
    rerun="--requeue",
    exclude="--exclude={}",
    array="--array={}",
)
