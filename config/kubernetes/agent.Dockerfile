# The agent, for the DaemonSet. In the project's folder:
#   docker build -f config/kubernetes/agent.Dockerfile -t msprof-agent:2.0 .
FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml README.md ./
COPY msprof_agent msprof_agent
RUN python3 -m venv /opt/msprof-agent && /opt/msprof-agent/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/msprof-agent /opt/msprof-agent
ENV PATH=/opt/msprof-agent/bin:$PATH
ENV MSPROF_AGENT_STATE=/var/lib/msprof-agent
ENTRYPOINT ["msprof-agent"]
CMD ["agent"]
