# labelport itself: it builds repositories, and serves them on the CPU.
FROM python:3.12-slim-bookworm

COPY pyproject.toml constraints.txt README.md LICENSE /source/
COPY src /source/src
COPY client /source/client
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[server]' \
    && useradd --uid 10001 --create-home labelport \
    && install --directory --owner labelport /data

USER labelport
ENV HF_HOME=/data/hub
WORKDIR /data
ENTRYPOINT ["labelport"]
