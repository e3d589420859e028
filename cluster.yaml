# A Ray cluster on AWS: a head with an MLflow server, CPU workers that make batches, and A100 workers.
# Replace every CHANGE-ME, then see docs/clusters.md. Nodes have no public address, and their security
# group must admit only its own members and SSH from your network. Give the subnet a NAT gateway for
# installing, and a gateway endpoint for S3, or every checkpoint and shard is billed as NAT traffic.
cluster_name: raysearch
max_workers: 24
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-east-1
  use_internal_ips: true
  cache_stopped_nodes: false # terminate idle nodes; the disks of stopped ones are still billed

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-gpu
  container_name: raysearch
  run_options:
    - --env=RAYSEARCH_STORAGE=s3://CHANGE-ME/raysearch
    - --env=MLFLOW_DISABLE_TELEMETRY=true
    - --env=RAY_USAGE_STATS_ENABLED=0
    - --env=RAY_USAGE_STATS_REPORT_URL=disabled
  head_run_options:
    # Only the driver talks to MLflow, so the server stays on the head's loopback.
    - --env=MLFLOW_TRACKING_URI=http://127.0.0.1:5000
    - --env=MLFLOW_ARTIFACTS_DESTINATION=s3://CHANGE-ME/raysearch/mlflow
    - --volume=/home/ubuntu/mlflow:/home/ray/mlflow

head_node_type: head
available_node_types:
  head:
    max_workers: 0
    resources: {CPU: 0} # runs drivers and MLflow only
    node_config: &node
      InstanceType: m7i.2xlarge
      ImageId: CHANGE-ME # a Deep Learning Base AMI, which has Docker and NVIDIA's driver
      IamInstanceProfile: {Name: CHANGE-ME} # may use the bucket and start instances
      NetworkInterfaces:
        - {DeviceIndex: 0, SubnetId: CHANGE-ME, Groups: [CHANGE-ME], AssociatePublicIpAddress: false}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, Encrypted: true}}
  cpu:
    min_workers: 0
    max_workers: 16
    resources: {CPU: 32}
    node_config:
      <<: *node
      InstanceType: c7a.8xlarge
  a100:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 96, GPU: 8}
    node_config:
      <<: *node
      InstanceType: p4d.24xlarge

file_mounts:
  ~/raysearch: .
  ~/.ray/auth_token: ~/.ray/auth_token # from `ray get-auth-token --generate`
# Without its leading slash a name matches at any depth, and `runs` would take raysearch/runs with it.
rsync_exclude: [/.venv, /.git, /runs]
rsync_filter: [.gitignore]
cluster_synced_files: []

setup_commands:
  - pip install --quiet "$HOME/raysearch[gpu]" boto3

# `ray up` repeats these on nodes that already run, so each must be safe to repeat.
head_start_ray_commands:
  - ray stop
  - sudo chown ray ~/mlflow
  - >-
    nohup flock --nonblock ~/mlflow/server.lock
    mlflow server --host 127.0.0.1 --port 5000 --backend-store-uri sqlite:///$HOME/mlflow/mlflow.db
    >> ~/mlflow/server.log 2>&1 & sleep 2
  - >-
    ulimit -n 65536; cd ~/raysearch &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
