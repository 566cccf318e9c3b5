# An on-demand head and spot workers on EC2. Replace REGISTRY, MACHINE_IMAGE and WORKER_PROFILE;
# docs/cluster.md has the commands. The security group that Ray makes lets only SSH in.
cluster_name: marl
auth_mode: token # `ray up` copies your own token to the nodes
max_workers: 12
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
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
  - >-
    aws ecr get-login-password --region us-east-1 |
    docker login --username AWS --password-stdin REGISTRY
  - >-
    umask 077;
    aws secretsmanager get-secret-value --region us-east-1 --secret-id marl-env
    --query SecretString --output text >"$HOME/marl.env" || true

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # trials stay off the head, whose loss would end the job
    node_config:
      InstanceType: m6i.xlarge
      <<: &machine
        ImageId: MACHINE_IMAGE
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: {VolumeSize: 150, VolumeType: gp3}
  cpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16}
    node_config:
      InstanceType: c6i.4xlarge
      <<: &spot
        <<: *machine
        InstanceMarketOptions: {MarketType: spot}
        IamInstanceProfile: {Name: WORKER_PROFILE}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    docker:
      worker_image: REGISTRY/marl-rllib:cuda
      # Ray adds only --runtime=nvidia, under which a container sees the GPUs that this names.
      worker_run_options: [--env NVIDIA_VISIBLE_DEVICES=all]
    node_config:
      InstanceType: g6.2xlarge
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
