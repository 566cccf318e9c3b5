# A head and two workers that share the volume /runs. docs/cluster.md has the commands.
name: marl

x-node: &node
  image: marl-rllib:cpu
  init: true
  shm_size: 2gb
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?export a random one first}
    # Passed on where your shell has them.
    WANDB_API_KEY:
    AWS_ACCESS_KEY_ID:
    AWS_SECRET_ACCESS_KEY:
    AWS_SESSION_TOKEN:
  volumes:
    - runs:/runs

services:
  head:
    <<: *node
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
    # 0.0.0.0 is inside the container. The host publishes the port on its loopback only.
    command: >-
      ray start --block --head --port=6379 --dashboard-host=0.0.0.0
      --num-cpus=0 --object-store-memory=1000000000
    ports:
      - 127.0.0.1:8265:8265
    healthcheck:
      test: [CMD, ray, health-check, --address=head:6379]
      interval: 10s
      start_period: 60s

  worker:
    <<: *node
    pull_policy: never
    command: >-
      ray start --block --address=head:6379
      --num-cpus=${WORKER_CPUS:-2} --object-store-memory=1000000000
    depends_on:
      head:
        condition: service_healthy
    restart: on-failure
    deploy:
      replicas: 2

volumes:
  runs:
