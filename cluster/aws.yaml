# GPU machines on AWS, with Ray's cluster launcher. Set the two images, the region and the two instance profiles, then:
#   ray get-auth-token --generate > /dev/null
#   ray up cluster/aws.yaml
#   ray dashboard cluster/aws.yaml      # an SSH tunnel to 127.0.0.1:8265; leave it open
#   python cluster/submit.py SPEC --set data.manifest=s3://... --out s3://...
# The launcher's security group admits SSH, and traffic between these machines, and nothing else.
cluster_name: raysearch
max_workers: 4

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: REGISTRY/raysearch
  container_name: raysearch
  # run_options: [--env HF_ENDPOINT=https://MIRROR]  # for a mirror of the Hugging Face hub

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it drives, and does not train
    node_config:
      InstanceType: m6i.xlarge  # 4 GB, and 0.5 GB for each trial that runs at once: this holds 24
      ImageId: &machine_image AMI_OF_YOUR_REGION  # Ubuntu with Docker, NVIDIA's container toolkit and driver 580
      IamInstanceProfile: {Name: PROFILE_THAT_MAY_USE_THE_BUCKET_AND_START_MACHINES}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300}  # the image, the weights and the feature cache: about 115 GB for Voxtral on MELD-ST
  gpu:
    min_workers: 0  # a search asks for the machines that it can use
    max_workers: 4
    resources: {}
    node_config:
      InstanceType: g6e.2xlarge
      ImageId: *machine_image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: PROFILE_THAT_MAY_USE_THE_BUCKET}
      BlockDeviceMappings: *disk

# As a file, so that the token is in no command line.
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
  # ~/.cache/huggingface/token: ~/.cache/huggingface/token  # for a gated model, in place of HF_TOKEN

setup_commands: []
head_setup_commands:
  - pip install --user boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
