apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: partition
spec:
  spec:
    devices:
      requests:
        - name: gpu
          firstAvailable:
            - name: half
              deviceClassName: mig.nvidia.com
              selectors: [{cel: {expression: "device.attributes['gpu.nvidia.com'].profile == '3g.40gb'"}}]
            - name: whole
              deviceClassName: gpu.nvidia.com
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: infer
spec:
  replicas: 4
  selector: {matchLabels: {app: infer}}
  template:
    metadata: {labels: {app: infer}}
    spec:
      schedulerName: posse
      resourceClaims: [{name: gpu, resourceClaimTemplateName: partition}]
      containers:
        - name: main
          image: example.com/server
          resources: {claims: [{name: gpu}]}
