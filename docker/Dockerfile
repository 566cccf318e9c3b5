# From the repository's root:
#   docker build --file docker/Dockerfile --target cpu --tag marl-rllib:cpu .
#   docker build --file docker/Dockerfile --target cuda --tag marl-rllib:cuda .
# The two share a base, since all nodes of a Ray cluster need the very same Python and Ray.
ARG USER_ID=1000

FROM python:3.11-slim-bookworm AS base

# Compiling needs g++, Ray's launcher rsync and ssh, and KubeRay's probes wget. Debian drops old versions.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# Ray's head asks cloud metadata addresses where it runs, unless its home holds this file.
ARG USER_ID
RUN useradd --no-log-init --create-home --shell /bin/bash --uid "${USER_ID}" marl \
    && echo '{}' >/home/marl/ray_bootstrap_config.yaml \
    && mkdir /home/marl/.ray /runs \
    && chown -R marl:marl /home/marl /runs
ENV HOME=/home/marl \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=""
WORKDIR /home/marl
COPY constraints.txt /src/


FROM base AS cpu

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --constraint /src/constraints.txt --no-deps \
    --index-url "${TORCH_INDEX}" torch
COPY LICENSE README.md pyproject.toml /src/
COPY marl_rllib /src/marl_rllib
ARG EXTRAS=cloud
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"
ARG USER_ID
USER ${USER_ID}
CMD ["marl", "--help"]


# torch's default build brings its own CUDA libraries. The node provides the driver.
FROM base AS cuda

RUN pip install --no-cache-dir --constraint /src/constraints.txt torch
COPY LICENSE README.md pyproject.toml /src/
COPY marl_rllib /src/marl_rllib
ARG EXTRAS=cloud
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[${EXTRAS}]"
# Some Kubernetes services mount the driver in this folder.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
ARG USER_ID
USER ${USER_ID}
CMD ["marl", "--help"]
