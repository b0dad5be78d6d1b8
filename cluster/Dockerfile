# One image for the head and the workers. From the repository's root:
#   docker build --file cluster/Dockerfile --tag raysearch .
# torch's wheel brings its own CUDA libraries, so a GPU node needs only the driver. The default wheel is for CUDA 13,
# which needs driver 580 or later. For an older one, add --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cu126
# Give HF_TOKEN (for a gated model) and HF_ENDPOINT (for a mirror) to the container, and never build them in.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget, and Ray's launcher rsync and ssh. Triton compiles a launcher when DeepSpeed is imported on a GPU.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/raysearch
COPY pyproject.toml constraints.txt README.md ./
COPY raysearch raysearch
COPY search_spaces search_spaces
ARG TORCH_INDEX=https://pypi.org/simple
# The versions are in constraints.txt.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint constraints.txt --index-url "$TORCH_INDEX" torch \
    && pip install --no-cache-dir --constraint constraints.txt '.[train]'

USER 1000
# Ray's launcher reads HOME from the image, to know where to mount the token. Without it, that would be under /root.
ENV HOME=/home/ray
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Without these, NVIDIA's container runtime hands over no GPU, and GKE's driver is not found.
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64
CMD ["raysearch", "--help"]
