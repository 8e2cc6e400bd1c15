FROM python:3.13-slim

COPY . /source
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[all]" \
    && useradd --create-home onebeat

USER onebeat
WORKDIR /home/onebeat
ENV ONEBEAT_CONFIG=/etc/onebeat/onebeat.toml PYTHONUNBUFFERED=1
CMD ["celery", "-A", "tasks", "worker"]
