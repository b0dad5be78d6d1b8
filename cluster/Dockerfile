# One image for the head and the workers. From the repository's root:
#   docker build --file cluster/Dockerfile --tag raysearch .
# torch's wheel brings its own CUDA libraries, so a GPU node needs only the driver.
FROM python:3.11-slim-bookworm

# KubeRay's probes call wget. Triton compiles a launcher when DeepSpeed is imported on a GPU.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends gcc libc6-dev wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

WORKDIR /opt/raysearch
COPY pyproject.toml README.md ./
COPY raysearch raysearch
COPY search_spaces search_spaces
# The versions are in pyproject.toml.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir '.[train]'

USER 1000
ENV RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
CMD ["raysearch", "--help"]
