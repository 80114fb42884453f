# `make demo`: three tasks made from WordNet's definitions and its lexicographers' labels. See docs/tutorial.md.
name: demo
models: [google-t5/t5-small]
methods: [seqlora, olora, olora+cgcl, inclora+recall]
samples: [100]
orders: {demo: [noun_kind, verb_kind, subject_field]}
seeds: [0]
test_samples: 200
answers: generate   # as in the paper, the model writes its answer, which may be another task's label
train: {steps: 50, batch_size: 8, learning_rate: 0.003}
