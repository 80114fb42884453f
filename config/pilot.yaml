# Twelve stages that try the cluster with both of the paper's models, and compare numbers of updates.
# They are scored on training rows that were not drawn, so the choice owes nothing to the test rows.
name: pilot
methods:
  - {name: olora+cgcl, label: 30 updates, train: {steps: 30}}
  - {name: olora+cgcl, label: 100 updates, train: {steps: 100}}
  - {name: olora+cgcl, label: 300 updates, train: {steps: 300}}
samples: [100]
orders: {pilot: [dbpedia, amazon]}
seeds: [0]
score_on: heldout
test_samples: 1000
train: {learning_rate: 0.0001}

grids:
  - models: [google-t5/t5-large]
    train: {batch_size: 128}
  - models: [meta-llama/Llama-2-7b-hf]
    train: {batch_size: 64}
