# labelport itself: it builds repositories, serves them, and runs the gateway, jobs and load tests.
FROM python:3.12-slim-bookworm

# cpu, or gpu to add the CUDA libraries.
ARG DEVICE=cpu
COPY pyproject.toml constraints.txt README.md LICENSE locustfile.py /source/
COPY src /source/src
COPY client /source/client
RUN extra=$([ "$DEVICE" = gpu ] && echo gpu || echo server) \
    && pip install --no-cache-dir --constraint /source/constraints.txt "/source[$extra,load]" \
    && useradd --uid 10001 --create-home labelport \
    && install --directory --owner labelport /data /models

USER 10001
# A model to bake in at /models/repository, so that a container starts with no network.
ARG MODEL=""
ARG JPEG_DECODER=hardware
RUN if [ -n "$MODEL" ]; then \
        HF_HOME=/tmp/hub labelport build --model "$MODEL" --device "$DEVICE" \
            --jpeg-decoder "$JPEG_DECODER" --repository /models/repository && rm -rf /tmp/hub; \
    fi

# `video` gives DALI the hardware JPEG decoder.
ENV HF_HOME=/data/hub NVIDIA_DRIVER_CAPABILITIES=compute,utility,video
WORKDIR /data
ENTRYPOINT ["labelport"]
