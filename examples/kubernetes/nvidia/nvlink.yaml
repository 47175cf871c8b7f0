# NVIDIA's driver makes the claim template `rack-channel` from this.
apiVersion: resource.nvidia.com/v1beta1
kind: ComputeDomain
metadata:
  name: rack
spec:
  numNodes: 0
  channel: {resourceClaimTemplate: {name: rack-channel}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: rack
  annotations:
    posse.dev/min-member: all
    posse.dev/required-topology: nvidia.com/gpu.clique
spec:
  completionMode: Indexed
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulerName: posse
      restartPolicy: Never
      resourceClaims: [{name: channel, resourceClaimTemplateName: rack-channel}]
      containers:
        - name: main
          image: example.com/trainer
          resources:
            limits: {nvidia.com/gpu: 4}
            claims: [{name: channel}]
