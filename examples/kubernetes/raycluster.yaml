apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: ray
  annotations:
    posse.dev/min-member: all
    posse.dev/required-topology: ib
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      metadata:
        annotations: {posse.dev/anywhere: "true"}
      spec:
        schedulerName: posse
        containers:
          - name: head
            image: example.com/trainer
            resources: {requests: {cpu: 4}}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 4
      minReplicas: 4
      maxReplicas: 4
      rayStartParams: {}
      template:
        spec:
          schedulerName: posse
          containers:
            - name: worker
              image: example.com/trainer
              resources: {limits: {nvidia.com/gpu: 8}}
