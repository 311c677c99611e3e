# Needs BuildKit. `make images` builds every target.
ARG RUST_IMAGE=rust:1.95-bookworm
# The binaries are static, so they need no base.
ARG BASE_IMAGE=scratch
# "compiled" builds them here. "prebuilt" takes what `scripts/build-binaries dist/image` has built.
ARG BINARIES=compiled

FROM ${RUST_IMAGE} AS compiled
COPY . /source
RUN /source/scripts/build-binaries /out

FROM scratch AS prebuilt
COPY dist/image /out

FROM ${BINARIES} AS binaries

FROM ${BASE_IMAGE} AS loadline-operator
COPY --from=binaries /out/ca-certificates.crt /etc/ssl/certs/
COPY --from=binaries /out/loadline-operator /
USER 65532:65532
ENTRYPOINT ["/loadline-operator"]

# The sidecar, and the runner with its JavaScript guest.
FROM ${BASE_IMAGE} AS loadline
COPY --from=binaries /out/loadline-runner /out/loadline-sidecar /
USER 65533:65533
ENTRYPOINT ["/loadline-runner"]
