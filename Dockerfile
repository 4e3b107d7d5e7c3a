# The aggregator. With no settings it listens on loopback only; config/compose.yaml sets it up for a cluster.
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY msprof_agent msprof_agent
RUN python3 -m venv /opt/msprof-agent && /opt/msprof-agent/bin/pip install --no-cache-dir ".[aggregator]"

FROM python:3.11-slim
COPY --from=build /opt/msprof-agent /opt/msprof-agent
RUN install -d -o 10001 -g 10001 /var/lib/msprof-aggregator
ENV PATH=/opt/msprof-agent/bin:$PATH
ENV MSPROF_AGENT_STORE=/var/lib/msprof-aggregator
USER 10001:10001
VOLUME /var/lib/msprof-aggregator
EXPOSE 7878 7879
HEALTHCHECK --interval=30s --timeout=10s CMD ["msprof-agent", "doctor", "--alive"]
ENTRYPOINT ["msprof-agent"]
CMD ["aggregator"]
