"""Grid Engine's words, for text that people read."""

from drmon_schemas.wording import Wording

#: Each site has its own names for GPUs, for whole hosts and for a parallel environment of one host.
WORDING = Wording(
    task_separator=".",
    cpus_option="-pe",
    cpus_variable="$NSLOTS",
    launcher="mpirun",
    rerun="-r y",
    exclude="-l h='!{}'",
    array="-t {}",
    one_range=True,
)
