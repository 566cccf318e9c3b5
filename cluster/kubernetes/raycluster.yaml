# A lasting cluster for `marl submit`. Replace REGISTRY; docs/cluster.md has the commands.
# The Secret marl-secrets, if there is one, gives the pods WANDB_API_KEY and storage credentials.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: marl
spec:
  rayVersion: 2.61.0
  authOptions:
    mode: token # KubeRay keeps a random one in a Secret, and gives it to each pod
  enableInTreeAutoscaling: true
  autoscalerOptions:
    idleTimeoutSeconds: 300
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams:
      num-cpus: "0" # trials stay off the head, whose loss would end the job
    template:
      spec:
        securityContext:
          runAsNonRoot: true
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: head
            image: REGISTRY/marl-rllib:cpu
            securityContext:
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            envFrom:
              - secretRef: {name: marl-secrets, optional: true}
            resources:
              limits: {cpu: "2", memory: 8Gi}
              requests: {cpu: "2", memory: 8Gi}
  workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          containers:
            - name: worker
              image: REGISTRY/marl-rllib:cpu
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              envFrom:
                - secretRef: {name: marl-secrets, optional: true}
              resources:
                limits: {cpu: "8", memory: 16Gi}
                requests: {cpu: "8", memory: 16Gi}
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          securityContext:
            runAsNonRoot: true
            seccompProfile: {type: RuntimeDefault}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: worker
              image: REGISTRY/marl-rllib:cuda
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
              envFrom:
                - secretRef: {name: marl-secrets, optional: true}
              resources:
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
