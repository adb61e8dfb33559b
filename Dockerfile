FROM python:3.13-slim AS build
RUN python -m venv /opt/driftline
WORKDIR /source
COPY . .
RUN /opt/driftline/bin/pip install --no-cache-dir '.[avro,aws,protobuf]'

FROM python:3.13-slim
COPY --from=build /opt/driftline /opt/driftline
ENV PATH=/opt/driftline/bin:$PATH PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 driftline
USER 10001
WORKDIR /home/driftline
# One volume there keeps both compiled code and the local copy of the state. It takes this owner.
RUN mkdir .cache
ENV XDG_STATE_HOME=/home/driftline/.cache/state
# For docker-compose.yml. A mount would keep the host's owner and mode, which may shut this user out.
COPY --chown=10001 processor/local/demo/settings.toml settings.toml
ENTRYPOINT ["driftline"]
CMD ["--help"]
