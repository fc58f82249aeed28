# On a GPU, with NVIDIA's image and its native backends:   docker compose up
# With no GPU, `labelport serve` in a slim image:          docker compose --profile cpu up cpu
# LABELPORT_* variables, in the shell or in .env, choose the model and the limits.
name: labelport

x-settings: &settings
  LABELPORT_MODEL:
  LABELPORT_REVISION:
  LABELPORT_JPEG_DECODER:
  LABELPORT_MAX_BYTES:
  LABELPORT_MAX_PIXELS:
  LABELPORT_MAX_IMAGES:
  LABELPORT_MAX_QUEUE:
  LABELPORT_QUEUE_TIMEOUT:
  HF_TOKEN:

x-slim: &slim
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment: *settings
  volumes:
    - data:/data

x-server: &server
  # Triton's ports have no keys, so they are published to this machine only.
  ports:
    - 127.0.0.1:8000:8000
    - 127.0.0.1:8001:8001
    - 127.0.0.1:8002:8002
  # The Python backend passes every image through shared memory; Docker's 64 MB is too little.
  shm_size: 8gb
  # The health check cannot end a Triton that is process 1.
  init: true
  restart: unless-stopped
  stop_grace_period: 30s

x-probe: &probe
  interval: 5s
  timeout: 25s
  retries: 1
  start_period: 5m

services:
  build:
    <<: *slim
    command: [build, --device=gpu, --repository=/data/gpu]

  triton:
    <<: *server
    build:
      context: deploy
      dockerfile: Dockerfile.triton
    depends_on:
      build:
        condition: service_completed_successfully
    # The key that opens the administrative calls is random, and nobody is given it.
    command:
      - bash
      - -c
      - >-
        closed="shared-memory,model-repository,logging,trace:labelport-closed=$$(cat /proc/sys/kernel/random/uuid)";
        exec tritonserver
        --model-repository=/data/gpu
        --disable-auto-complete-config
        --http-restricted-api="$$closed"
        --grpc-restricted-protocol="$$closed"
        --http-max-input-size=1073741824
        --cuda-memory-pool-byte-size=0:1073741824
        --backend-config=python,shm-default-byte-size=33554432
        --backend-config=python,shm-growth-byte-size=33554432
        --exit-timeout-secs=20
    volumes:
      - data:/data:ro
    healthcheck:
      <<: *probe
      test: [CMD, python3, -I, /data/gpu/admit/1/labelport_runtime/health.py, --mend]
    deploy:
      resources:
        reservations:
          devices:
            # `video` gives DALI the hardware JPEG decoder.
            - driver: nvidia
              count: 1
              capabilities: [gpu, compute, utility, video]

  cpu:
    <<: [*slim, *server]
    profiles: [cpu]
    command: [serve, --device=cpu, --repository=/data/cpu, --triton-host=0.0.0.0]
    healthcheck:
      <<: *probe
      test: [CMD, python, -m, labelport.runtime.health]

volumes:
  data:
