# The control for config/study.yaml that trains no weight. Its scores are in results/reference/study-prototypes/.
name: study-prototypes
models: [google-t5/t5-small]
methods: [prototypes]
samples: [100]
orders: [1]   # each task has its own statistics, so the order does not matter
seeds: [0, 1, 2]
test_samples: 200
score_after: last_task
