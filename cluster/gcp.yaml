# An on-demand head and spot workers on Compute Engine. Replace REGISTRY, PROJECT and MACHINE_IMAGE;
# docs/cluster.md has the commands. This file opens no port in the project's firewall.
cluster_name: marl
auth_mode: token # `ray up` copies your own token to the nodes
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: gcp
  project_id: PROJECT
  region: us-central1
  availability_zone: us-central1-a
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  container_name: marl
  image: REGISTRY/marl-rllib:cpu
  run_options:
    - --ulimit nofile=65536:65536
    - --env-file "$HOME/marl.env"

# These run on each node, outside the container. The secret marl-env holds NAME=VALUE lines, such
# as WANDB_API_KEY's; without it the file stays empty.
initialization_commands:
  - gcloud auth configure-docker --quiet "$(echo REGISTRY | cut -d/ -f1)"
  - >-
    umask 077;
    gcloud secrets versions access latest --secret marl-env >"$HOME/marl.env" || true

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # trials stay off the head, whose loss would end the job
    node_config:
      machineType: n2-standard-4
      disks: &disks
        - boot: true
          autoDelete: true
          type: PERSISTENT
          initializeParams: {diskSizeGb: 150, sourceImage: MACHINE_IMAGE}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      machineType: n2-standard-16
      <<: &spot
        disks: *disks
        scheduling:
          provisioningModel: SPOT
          instanceTerminationAction: DELETE
          onHostMaintenance: TERMINATE
        serviceAccounts: # the one that Ray makes for the head
          - email: ray-autoscaler-sa-v1@PROJECT.iam.gserviceaccount.com
            scopes: [https://www.googleapis.com/auth/cloud-platform]
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_image: REGISTRY/marl-rllib:cuda
      # Ray adds only --runtime=nvidia, under which a container sees the GPUs that this names.
      worker_run_options: [--env NVIDIA_VISIBLE_DEVICES=all]
    node_config:
      machineType: g2-standard-8
      <<: *spot

# Listed although empty, or Ray would fill in its own, which install a nightly Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []

# The job server listens on the head's loopback: `ray dashboard` opens a tunnel to it.
head_start_ray_commands:
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address="$RAY_HEAD_IP:6379"
