# An experiment: every model, method, sample size, order and seed below is crossed with every other.
#   cgcl plan experiment.yaml                   what it will cost
#   cgcl run experiment.yaml                    on this machine
#   cgcl run experiment.yaml --profile slurm    on a cluster, after editing slurm/config.yaml
# Only new work runs, so add a method, a seed or a task at any time. Relative paths start at the working folder.

name: first                       # outputs go to results/first/
models: [google-t5/t5-small]      # Hub ids or folders: any causal or encoder-decoder model
methods: [olora, olora+cgcl]      # a host, and any modifiers after +
samples: [100]                    # training rows for each task, or all
seeds: [0]                        # use three or more before comparing methods
test_samples: 200                 # remove this line to score every test row

orders:                           # or shipped ones: [1, 4, superni-1, trace-1, banking77]
  glosses: [noun_kind, verb_kind] # two of the tasks made from WordNet's definitions

train:
  steps: 50                       # updates for each task
  batch_size: 8                   # rows in an update, over all devices
  learning_rate: 0.001

# Your own tasks. Name them in an order above.
# tasks:
#   tickets:
#     train: tickets.csv          # CSV, TSV, Excel, JSON, JSON Lines or Parquet
#     text: body                  # a column, or a list of columns
#     label: category             # without a test file, a share of the rows is held out
#   headlines:
#     train: news.jsonl
#     text: body
#     target: title               # written answers, in place of label
