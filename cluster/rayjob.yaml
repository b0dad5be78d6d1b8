# A search on Kubernetes, with KubeRay. Set the image and the two s3:// addresses, then:
#   openssl rand -hex 32 | tr -d '\n' | kubectl create secret generic raysearch-ray --from-file=RAY_AUTH_TOKEN=/dev/stdin
#   kubectl create secret generic raysearch-storage --from-env-file=storage.env   # AWS_ACCESS_KEY_ID and so on
#   kubectl apply -f cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: raysearch
spec:
  entrypoint: >-
    raysearch search /opt/raysearch/search_spaces/paper.yaml
    --set data.manifest=s3://BUCKET/corpus/manifest.csv --out s3://BUCKET/runs/paper
  backoffLimit: 10  # after a lost head, a new cluster resumes from the run folder
  shutdownAfterJobFinishes: true
  submitterPodTemplate:
    spec:
      restartPolicy: Never
      containers:
        - name: submitter
          image: REGISTRY/raysearch
          envFrom:
            - secretRef: {name: raysearch-ray}
  rayClusterSpec:
    rayVersion: 2.61.0
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # the head drives, and does not train
      template:
        spec:
          containers:
            - name: head
              image: REGISTRY/raysearch
              envFrom: &secrets
                - secretRef: {name: raysearch-ray}
                - secretRef: {name: raysearch-storage}
              resources:
                requests: {cpu: "4", memory: 16Gi, ephemeral-storage: 40Gi}
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: REGISTRY/raysearch
                envFrom: *secrets
                resources:
                  requests: {cpu: "6", memory: 48Gi, ephemeral-storage: 80Gi, nvidia.com/gpu: "1"}
                  limits: {cpu: "6", memory: 48Gi, nvidia.com/gpu: "1"}
