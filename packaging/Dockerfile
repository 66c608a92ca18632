# Untested: it has never been built. From the project's root: docker build -f packaging/Dockerfile -t skeg .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package skeg

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates && rm -rf /var/lib/apt/lists/* \
    && install -d -m 700 -o 65532 -g 65532 /var/lib/skeg
COPY --from=build /src/target/release/skeg /usr/local/bin/skeg
USER 65532:65532
VOLUME /var/lib/skeg
EXPOSE 6443
ENTRYPOINT ["skeg"]
CMD ["up", "--data-dir", "/var/lib/skeg", "--bind-address", "0.0.0.0"]
