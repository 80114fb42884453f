# What the rules run in under `--software-deployment-method conda`: pyproject.toml's dependencies, pinned.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip>=24,<27
  - pip:
      - charset-normalizer==3.5.3
      - datasets==5.2.0
      - deepspeed==0.20.4
      - filelock==4.7.0
      - huggingface-hub==2.9.0
      - jinja2==3.1.6
      - matplotlib==3.11.2
      - numpy==2.4.6
      - pandas==3.1.2
      - peft==0.22.0
      - platformdirs==4.16.0
      - pooch==1.9.0
      - protobuf==7.37.1
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - python-calamine==0.12.0
      - pyyaml==6.0.5
      - regex==2026.12.32
      - requests==2.34.2
      - rich==15.0.0
      - rouge==1.0.1
      - rouge-score==0.1.2
      - sacrebleu==2.6.0
      - safetensors==0.8.0
      - scipy==1.17.1
      - sentencepiece==0.2.3
      # pip prefers the CUDA 12.6 build that it finds here. For Blackwell cards, delete this line to get CUDA 13.
      - --find-links https://download.pytorch.org/whl/cu126/torch/
      - tensorboard==2.22.0
      - torch==2.13.0
      - transformers==5.27.1
      - typer==0.34.0
