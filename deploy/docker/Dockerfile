# From the root of the source tree: docker build -t fwctl -f deploy/docker/Dockerfile .

ARG BASE=debian:12-slim

FROM ${BASE} AS build
# A binary to take in place of compiling one, such as build/bin/fwctl.
ARG BINARY=
WORKDIR /source
COPY . .
RUN set -e; \
    if [ -z "$BINARY" ]; then \
        . scripts/packages.sh; \
        install_missing $BUILD_PACKAGES; \
        cmake -S . -B /build; \
        cmake --build /build --parallel "$(nproc)"; \
        strip /build/bin/fwctl; \
    fi; \
    install -m 755 "${BINARY:-/build/bin/fwctl}" /fwctl

FROM ${BASE}
COPY --from=build /fwctl /usr/local/bin/fwctl
RUN set -e; \
    if ! fwctl --version 2>/dev/null; then \
        apt-get update; \
        apt-get install -y --no-install-recommends ca-certificates libc-ares2 \
            libevent-core-2.1-7 libjansson4 libmnl0 libnftnl11 libseccomp2 libssl3 libyaml-0-2; \
        rm -rf /var/lib/apt/lists/*; \
        fwctl --version; \
    fi
ENTRYPOINT ["fwctl"]
CMD ["up", "--foreground", "--watch", "--log", "-"]
