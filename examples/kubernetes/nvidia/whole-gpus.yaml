apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.nvidia.com
            count: 2
            selectors:
              - cel:
                  expression: device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('70Gi')) >= 0
      constraints:
        - matchAttribute: resource.kubernetes.io/pcieRoot
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    posse.dev/min-member: all
spec:
  completionMode: Indexed
  parallelism: 4
  completions: 4
  template:
    spec:
      schedulerName: posse
      restartPolicy: Never
      resourceClaims: [{name: gpus, resourceClaimTemplateName: two-large-gpus}]
      containers:
        - name: main
          image: example.com/trainer
          resources: {claims: [{name: gpus}]}
