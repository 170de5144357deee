# docker build --target cpu --tag edsgm:cpu .
# docker build --target cuda --tag edsgm:cuda --build-arg CUDA_COMPUTE_CAP=90 .
#
# The legacy builder builds every stage above its target, so the CPU's stages come first.

ARG RUST_IMAGE=rust:1.100-slim-bookworm
ARG BASE_IMAGE=debian:bookworm-slim
ARG CUDA_BUILD_IMAGE=nvidia/cuda:13.0.1-cudnn-devel-ubuntu24.04
ARG CUDA_BASE_IMAGE=nvidia/cuda:13.0.1-cudnn-runtime-ubuntu24.04

FROM ${RUST_IMAGE} AS toolchain

# The manifest over an empty program: a change to our code then leaves the dependencies' layer valid.
FROM toolchain AS manifest
WORKDIR /src
COPY Cargo.toml Cargo.lock ./
COPY benches benches
RUN mkdir -p src/bin && echo 'fn main() {}' | tee build.rs src/bin/edsgm.rs >src/bin/edsgm-train.rs

FROM manifest AS cpu-build
RUN cargo build --locked --release && cargo clean --release --package edsgm && rm -r src
COPY . .
RUN cargo build --locked --release --bins

FROM ${BASE_IMAGE} AS cpu
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/cache/edsgm edsgm
COPY --from=cpu-build /src/target/release/edsgm /src/target/release/edsgm-train /usr/local/bin/
ENV EDSGM_LISTEN=0.0.0.0:8080 HF_HOME=/var/cache/edsgm/huggingface
USER 10001:10001
EXPOSE 8080
# The first start downloads the backbone.
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m \
    CMD curl --fail --silent --show-error --noproxy '*' "http://127.0.0.1:${EDSGM_LISTEN##*:}/readyz" || exit 1
ENTRYPOINT ["edsgm"]
CMD ["serve"]

FROM ${CUDA_BUILD_IMAGE} AS cuda-build
COPY --from=toolchain /usr/local/rustup /usr/local/rustup
COPY --from=toolchain /usr/local/cargo /usr/local/cargo
ENV RUSTUP_HOME=/usr/local/rustup CARGO_HOME=/usr/local/cargo PATH=/usr/local/cargo/bin:$PATH
# The GPU's compute capability without its dot, 80 or more.
ARG CUDA_COMPUTE_CAP=80
WORKDIR /src
COPY --from=manifest /src .
RUN cargo build --locked --release --features cudnn && cargo clean --release --package edsgm && rm -r src
COPY . .
RUN cargo build --locked --release --features cudnn --bins

FROM ${CUDA_BASE_IMAGE} AS cuda
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home --home-dir /var/cache/edsgm edsgm
COPY --from=cuda-build /src/target/release/edsgm /src/target/release/edsgm-train /usr/local/bin/
ENV EDSGM_LISTEN=0.0.0.0:8080 HF_HOME=/var/cache/edsgm/huggingface EDSGM_DEVICE=cuda
USER 10001:10001
EXPOSE 8080
HEALTHCHECK --interval=5s --timeout=5s --start-period=10m \
    CMD curl --fail --silent --show-error --noproxy '*' "http://127.0.0.1:${EDSGM_LISTEN##*:}/readyz" || exit 1
ENTRYPOINT ["edsgm"]
CMD ["serve"]

# What a build with no --target gives.
FROM cpu
