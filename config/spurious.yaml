# Does CGCL lean less on a spurious feature? A cue word agrees with the label in 90% of the training rows.
# Each task is scored with the cue agreeing, absent and reversed; a smaller gap means less reliance on it.
name: spurious
models: [google-t5/t5-large]
methods: [seqlora, olora, olora+da, olora+cgcl]
samples: [100]
orders: [1, 2, 3]
seeds: [0, 1, 2]
cue_share: 0.9
score_after: last_task
train: {steps: 100, batch_size: 128, learning_rate: 0.0001}
