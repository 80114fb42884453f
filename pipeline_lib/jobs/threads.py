"""Threads for training and evaluation without a scheduler. They change rounding, so only the machine decides them."""

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
MOST_THREADS = 8
SMALL_MACHINE = 4


def claimed_threads(cores: int) -> int:
    """Half the cores, so that one job starts up or scores while another trains."""
    return min(MOST_THREADS, max(1, cores // 2))


def small_machine_prefix(cores: int, present: int) -> str:
    """Shell settings that let each job use all of a small machine, since a single run often has only one job ready.

    Waiting threads must sleep, or they would spin on the core that the other job needs.
    """
    if not 1 < present <= min(cores, SMALL_MACHINE):
        return ""
    return "".join(f"{name}={present} " for name in THREAD_LIMITS) + "OMP_WAIT_POLICY=PASSIVE "
