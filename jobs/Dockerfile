# From the project's root: docker build -f jobs/Dockerfile -t agent-monitor:0.2.0 .
FROM python:3.11-slim
COPY pyproject.toml constraints.txt README.md /src/
COPY monitor /src/monitor
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres]" \
    && useradd --uid 1000 --create-home monitor \
    && install -d -o monitor /data
USER 1000
ENV MONITOR_HOME=/data/home
CMD ["monitor", "run"]
