"""The command of every rule: `python -m pipeline_lib.jobs KIND CALL_FOLDER JOB_NAME [GPUS]`."""

import sys

from pipeline_lib.jobs.warm.client import hand_over

if (status := hand_over(sys.argv[1:])) is not None:
    sys.exit(status)

from pipeline_lib.jobs.kinds import main  # only now, since a job that is handed over needs no imports

main(*sys.argv[1:])
