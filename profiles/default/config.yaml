# Snakemake applies this to every run, local or on a cluster. A `cores` here would cap cluster jobs too.
rerun-triggers: mtime    # a file's path says what determines it, so new resources or code retrain nothing
keep-going: true         # one failed run does not stop the others
rerun-incomplete: true
scheduler: greedy        # the solver takes seconds a round on thousands of jobs
