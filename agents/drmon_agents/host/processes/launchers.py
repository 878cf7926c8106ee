"""Finds the ranks that an MPI launcher has started among a task's processes."""

#: The programs that are the parents of ranks: Open MPI's up to 4 and from 5, and Hydra's.
_OPEN_MPI = ("mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.openmpi", "orterun", "orted")
_PRRTE = ("prterun", "prte", "prted")
_HYDRA = ("hydra_pmi_proxy", "pmi_proxy", "hydra_bstrap_proxy")
LAUNCHERS = frozenset([*_OPEN_MPI, *_PRRTE, *_HYDRA])
