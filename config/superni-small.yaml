# SuperNI's first order, cut down to what two CPU cores can run. Its scores are in results/reference/superni-small/.
name: superni-small
models: [google-t5/t5-small]
methods: [seqlora, olora, inclora+recall, olora+cgcl]
samples: [100]
orders: [superni-1]
seeds: [0]
score_after: last_task
train: {epochs: 2, batch_size: 8, learning_rate: 0.002, precision: bf16}
