FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 990 --create-home --home-dir /var/lib/selvedge selvedge
COPY --from=build /source/target/release/selvedge /usr/bin/selvedge
USER selvedge
WORKDIR /var/lib/selvedge
VOLUME /var/lib/selvedge
ENV SELVEDGE_DIR=/var/lib/selvedge
ENTRYPOINT ["selvedge"]
CMD ["serve"]
