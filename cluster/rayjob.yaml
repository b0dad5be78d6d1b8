# A search on Kubernetes, with KubeRay 1.5.1 or later. Set the image and the two s3:// addresses, then:
#   kubectl create secret generic raysearch-storage --from-env-file=storage.env   # AWS_ACCESS_KEY_ID and so on
#   kubectl create secret generic raysearch-hub --from-env-file=hub.env   # HF_TOKEN or HF_ENDPOINT, if you need one
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysearch
spec:
  entrypoint: >-
    raysearch search paper
    --set data.manifest=s3://BUCKET/corpus/manifest.csv --out s3://BUCKET/runs/paper
  backoffLimit: 10  # after a lost head, a new cluster resumes from the run folder
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: REGISTRY/raysearch
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}  # KubeRay makes the token, gives it to every pod, and uses it itself
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2}  # it tells the search which nodes can be had
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # the head drives, and does not train
      template:
        spec:
          restartPolicy: Never  # as that autoscaler requires
          containers:
            - name: head
              image: REGISTRY/raysearch
              envFrom: &secrets
                - secretRef: {name: raysearch-storage}
                - secretRef: {name: raysearch-hub, optional: true}
              resources:  # 4 GB, and 0.5 GB for each trial that runs at once: this holds 24
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never  # as that autoscaler requires
            containers:
              - name: worker
                image: REGISTRY/raysearch
                envFrom: *secrets
                resources:  # the disk holds the weights and the feature cache: about 115 GB for Voxtral on MELD-ST
                  requests: {cpu: "6", memory: 48Gi, ephemeral-storage: 200Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
