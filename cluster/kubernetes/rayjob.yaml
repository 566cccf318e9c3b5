# One experiment on a cluster of its own, which is deleted afterwards. Replace REGISTRY and BUCKET,
# and give each experiment its own name for marl-job, which is the name of its run too.
# docs/cluster.md has the commands. The ConfigMap marl-experiment holds experiment.yaml and your
# Python files. The Secret marl-secrets, if there is one, holds WANDB_API_KEY and credentials.
apiVersion: v1
kind: ConfigMap
metadata:
  name: marl-launch
data:
  launch.sh: |
    #!/usr/bin/env bash
    # Usage: launch.sh FOLDER RUN. A retry resumes the run, and another experiment is refused.
    set -euo pipefail
    mkdir -p ~/experiment
    cp --recursive --dereference "$1"/* ~/experiment # a ConfigMap's files are links to hidden ones
    cd ~/experiment
    exec marl train experiment.yaml --address auto --out "$2" --resume
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: marl-job
spec:
  entrypoint: bash /launch/launch.sh /experiment s3://BUCKET/runs/marl-job
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "90"
  backoffLimit: 2 # each retry gets a new cluster
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  submitterPodTemplate: # KubeRay's own has no security context, so a restricted namespace refuses it
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: submitter # KubeRay fills in its command and the token
          image: REGISTRY/marl-rllib:cpu
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources:
            limits: {cpu: "1", memory: 1Gi}
            requests: {cpu: 500m, memory: 200Mi}
  rayClusterSpec:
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
          volumes:
            - {name: launch, configMap: {name: marl-launch}}
            - {name: experiment, configMap: {name: marl-experiment}}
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
              volumeMounts:
                - {name: launch, mountPath: /launch}
                - {name: experiment, mountPath: /experiment}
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
