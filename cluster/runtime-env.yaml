# For nodes that have only Ray: each installs the training stack at its first job.
#   python cluster/submit.py SPEC --out RUN --runtime-env cluster/runtime-env.yaml
# Put no secret here. Ray shows a job's runtime environment in its dashboard and its logs.
# So for a gated model, set HF_TOKEN on each node before `ray start`. HF_ENDPOINT, for a mirror, may go under env_vars.
pip:
  - av>=14,<19
  - charset-normalizer>=3.4
  - deepspeed>=0.20.3,<0.21
  - ftfy>=6
  - huggingface-hub>=2.4
  - jinja2>=3.1
  - markupsafe>=2
  - matplotlib>=3.9
  - mistral-common[audio]>=1.11.5
  - moocore>=0.3
  - numpy>=2.2
  - onnx>=1.17
  - onnxruntime>=1.32,<2
  - openai>=1.98
  - openpyxl>=3.1
  - optuna>=5.1,<6
  - peft>=0.22,<0.23
  - platformdirs>=4
  - psutil>=6
  - pyarrow>=21
  - pydantic>=2.12
  - rapidfuzz>=3
  - ray[default,train,tune]>=2.61,<2.62
  - rich>=13
  - ruamel.yaml>=0.18
  - safetensors>=0.5
  - scipy>=1.14
  - silero-vad>=6.3,<7
  - tenacity>=9
  - tensorboardX>=2.6
  - threadpoolctl>=3.5
  - torch>=2.9,<3
  - transformers>=5.27,<5.28
  - typer>=0.15
env_vars:
  TOKENIZERS_PARALLELISM: "false"
config:
  setup_timeout_seconds: 1800
