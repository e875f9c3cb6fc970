# One job on Kubernetes, with KubeRay 1.7. It gets its own cluster, which grows from zero workers and is
# deleted at the end.
# Build and push cluster/Dockerfile, fill in each REPLACE, then: kubectl apply -f cluster/rayjob.yaml

apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: rayprep-tokenize
spec:
  entrypoint: >-
    python jobs/tokenize_corpus.py s3://REPLACE/text -o s3://REPLACE/tokens
    --tokenizer openai-community/gpt2
  backoffLimit: 2  # A new attempt keeps the finished shards.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    enableInTreeAutoscaling: true
    autoscalerOptions:
      version: v2
      idleTimeoutSeconds: 120
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams:
        num-cpus: "0"
        disable-usage-stats: "true"
      template:
        spec:
          # This service account must exist, and have access to the bucket.
          serviceAccountName: &account REPLACE
          restartPolicy: Never
          containers:
            - name: ray-head
              image: &image REPLACE/rayprep:latest
              resources:
                requests: &head {cpu: "4", memory: 16Gi}
                limits: *head
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 32
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: *account
            restartPolicy: Never
            # For spot machines, add your cloud's nodeSelector and tolerations.
            containers:
              - name: ray-worker
                image: *image
                resources:
                  requests: &worker {cpu: "14", memory: 28Gi}
                  limits: *worker
