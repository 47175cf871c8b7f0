FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p posse-cli

# The same Debian release as above, since the binary links against its C library.
FROM debian:bookworm-slim
# For extenders and API servers whose certificates a public authority has signed.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/target/release/posse /usr/local/bin/posse
# A number, so that the kubelet can verify runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["posse"]
CMD ["kube"]
