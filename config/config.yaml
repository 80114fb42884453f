# The paper: Tables 1-5 and Figures 2-3. Run it with `snakemake --profile slurm`; see docs/reproducing.md.
name: paper
methods: [progprompt, lfpt5, epi, sapt, olora, olora+da, olora+cgcl]
samples: [100, 500]
orders: [1, 2, 3, 4, 5, 6]
seeds: [0, 1, 2]
train:
  steps: 100              # the paper gives no number; check it with config/pilot.yaml
  learning_rate: 0.0001   # of the LoRA methods; prompt methods have their own

grids:
  - models: [google-t5/t5-large]        # Tables 1 and 3
    train: {batch_size: 128}            # 8 rows x 4 accumulated batches x 4 GPUs

  - models: [meta-llama/Llama-2-7b-hf]  # Tables 2 and 4
    train: {batch_size: 64}             # 4 x 4 x 4

  - table: 5                            # its middle row reuses Table 1's runs
    models: [google-t5/t5-large]
    train: {batch_size: 128}
    samples: [100]
    orders: [4, 5, 6]
    methods:
      - {name: olora+cgcl, label: O-LoRA + CGCL (alpha=0.001), alpha: 0.001}
      - {name: olora+cgcl, label: O-LoRA + CGCL (alpha=0.003), alpha: 0.003}
      - {name: olora+cgcl, label: O-LoRA + CGCL (alpha=0.005), alpha: 0.005}
