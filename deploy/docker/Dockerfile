# From the root of the source tree: docker build -t fwctl -f deploy/docker/Dockerfile .

ARG BASE=debian:12-slim
ARG BUILDER=${BASE}

FROM ${BUILDER} AS build
# A program to take in place of compiling one, such as build/dist/fwctl-linux-amd64.
ARG BINARY=
USER root
WORKDIR /source
COPY . .
RUN set -e; \
    mkdir -p /out/bin /out/share/fwctl; \
    if [ -n "$BINARY" ]; then \
        cp "$BINARY" /out/bin/fwctl; \
        chmod 755 /out/bin/fwctl; \
    else \
        . scripts/packages.sh; \
        install_missing ca-certificates; \
        scripts/package --output /dist static; \
        tar -xzf /dist/*.tar.gz -C /out --strip-components=1 --wildcards '*/bin' '*/share/doc'; \
    fi; \
    if [ -e /etc/ssl/certs/ca-certificates.crt ]; then \
        cp /etc/ssl/certs/ca-certificates.crt /out/share/fwctl; \
    fi

FROM ${BASE}
COPY --from=build /out /usr/local
RUN set -e; \
    fwctl --version; \
    roots=/usr/local/share/fwctl/ca-certificates.crt; \
    if [ -e $roots ] && [ ! -e /etc/ssl/certs/ca-certificates.crt ]; then \
        mkdir -p /etc/ssl/certs; \
        cp $roots /etc/ssl/certs; \
    fi
ENTRYPOINT ["fwctl"]
CMD ["up", "--foreground", "--watch", "--log", "-"]
